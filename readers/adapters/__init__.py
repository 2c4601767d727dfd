"""Steps that let other libraries' transforms take and return what torchvision's do. None imports its library."""
