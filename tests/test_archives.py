"""An archive gives what unpacking it would."""

import io
import tarfile
import zipfile

import pytest
from helpers import build, encoded, hwc, picture, run
from PIL import Image
from test_sources import png, samples

from readers import LMDBDataset


def write(path, members):
    """Each member is a name with its bytes, or with a kind of link and its target. Names may repeat."""
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
            for name, data in members:
                file.writestr(name, data)
        return path
    with tarfile.open(path, "w:gz" if path.suffix == ".gz" else "w") as file:
        for name, data in members:
            info = tarfile.TarInfo(name)
            if isinstance(data, tuple):
                (info.type, info.linkname), data = data, b""
            info.size = len(data)
            file.addfile(info, io.BytesIO(data))
    return path


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_a_sparse_member_gives_its_pixels(tmp_path, out, name):
    image = picture(96, 64)
    image.paste(0, (0, 20, 64, 80))
    data = encoded(image, "BMP")
    assert not any(data[4096:12288])
    blocks = data[:4096] + data[12288:]
    info = tarfile.TarInfo("a.bmp")
    info.size = len(blocks)
    info.pax_headers = {"GNU.sparse.size": str(len(data)), "GNU.sparse.map": f"0,4096,12288,{len(data) - 12288}"}
    with tarfile.open(tmp_path / name, "w:gz" if name.endswith("gz") else "w") as file:
        file.addfile(info, io.BytesIO(blocks))
        info = tarfile.TarInfo("padding.bin")
        info.size = len(data)
        file.addfile(info, io.BytesIO(data))
    build(tmp_path / name, out, "--codec", "raw")
    assert Image.fromarray(hwc(LMDBDataset(out)[0][0])).tobytes() == image.tobytes()


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_the_last_member_of_a_name_replaces_the_others(tmp_path, out, name):
    path = write(tmp_path / name, [("a/0.png", png(0)), ("b/0.png", png(1)), ("./a/0.png", png(2))])
    assert (
        "replaced by a later one of the same name: 1, such as a/0.png" in build(path, out, "--codec", "raw")["notes"][0]
    )
    assert samples(out) == [(2, 0), (1, 1)]


def test_an_image_or_a_label_of_a_shard_can_be_replaced(tmp_path, out):
    members = [
        ("0.png", png(0)),
        ("0.cls", b"0"),
        ("1.png", png(1)),
        ("1.cls", b"1"),
        ("0.png", png(2)),
        ("1.cls", b"5"),
    ]
    build(write(tmp_path / "a.tar", members), out, "--codec", "raw")
    assert samples(out) == [(2, 0), (1, 5)]


@pytest.mark.parametrize("names", ["0.png 1.png 2.png 1.png", "1.png 1.png", "1.png 0.png 1.jpg"])
def test_a_key_that_repeats_in_a_shard_is_refused_by_name(tmp_path, out, names):
    members = [
        member for i, name in enumerate(names.split()) for member in ((name, png(i)), (f"{name[0]}.cls", b"%d" % i))
    ]
    assert "s-0.tar repeats the key '1'" in run("build", write(tmp_path / "s-0.tar", members), out).stderr


def test_a_hard_link_keeps_its_bytes_and_a_symbolic_link_follows_a_replacement(tmp_path, out):
    members = [
        ("0.png", png(0)),
        ("1.png", (tarfile.LNKTYPE, "0.png")),
        ("2.png", (tarfile.SYMTYPE, "0.png")),
        ("3.png", (tarfile.SYMTYPE, "2.png")),
        ("0.png", png(5)),
    ]
    build(write(tmp_path / "a.tar", members), out, "--codec", "raw", "--strict")
    assert [seed for seed, _ in samples(out)] == [5, 0, 5, 5]


def test_a_link_to_a_folder_of_images_is_not_lost(tmp_path, out):
    members = [("a/0.png", png(0)), ("a/loop", (tarfile.SYMTYPE, "..")), ("b", (tarfile.SYMTYPE, "a"))]
    assert "b is a link to the folder a. Unpack" in run("build", write(tmp_path / "a.tar", members), out).stderr


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip"])
def test_a_large_sidecar_is_read(tmp_path, out, name):
    large = b'{"label": 3, "embedding": "%s"}' % (b"x" * (2 << 20))
    members = [("0.json", large), ("0.png", png(0)), ("1.png", png(1)), ("1.json", b'{"label": 1}')]
    build(write(tmp_path / name, members), out, "--codec", "raw")
    assert samples(out) == [(0, 3), (1, 1)]
