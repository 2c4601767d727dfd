"""A pack back to ordinary files, which `packer build` reads again."""
