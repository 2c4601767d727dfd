"""Which kind of source a path is, and the options that apply to every kind."""

from collections.abc import Sequence
from dataclasses import replace

from packer.errors import BuildError
from packer.options import PYTHON_SOURCE, Options
from packer.sources.archive import ARCHIVE_SUFFIXES, open_archives
from packer.sources.arrays import names_arrays, open_arrays
from packer.sources.boxes.coco import open_coco
from packer.sources.boxes.detect import open_boxes
from packer.sources.database import open_database
from packer.sources.exclusions import apply_exclusions
from packer.sources.folder import is_pack, scan
from packer.sources.image_folder import open_folder
from packer.sources.limits import check_regular, read_head
from packer.sources.manifest import EXPORTED_MANIFEST, FIELDS_SUFFIX, open_manifest
from packer.sources.masks import drop_mask_folders, with_masks, with_pair
from packer.sources.names import TFRECORD_NAME, unread_format
from packer.sources.pattern import apply_patterns
from packer.sources.python import open_python
from packer.sources.repack import open_pack
from packer.sources.source import Source
from packer.sources.split_files import apply_split_files
from packer.sources.table import TABLE_SUFFIXES
from packer.sources.tree import Folder
from packer.sources.unread import note_on_ignored

# A README's few pictures do not make a folder of shards a folder of images.
_STRAY_IMAGES = 5
# The kinds of source that each option means something for
_KINDS_WITH = {
    "root": ("manifest", "parquet", "coco", "yolo"),
    "path_column": ("manifest", "parquet", "tfrecord", "archive", "arrays", "python"),
    "split_column": ("manifest", "parquet", "tfrecord", "python"),
}
_USE_PYTHON = "Load it in Python, and pass the images to packer.build."


def open_source(options: Options) -> Source:
    source, empty_folders = _open(options)
    reads_tables = source.kind == "folder" and (options.split_files or source.labels is None)
    for name, kinds in _KINDS_WITH.items():
        if getattr(options, name) and source.kind not in kinds and not (reads_tables and name != "root"):
            raise BuildError(
                f"--{name.replace('_', '-')} is for these kinds of source: {', '.join(kinds)}. "
                f"{options.source} is of the kind {source.kind}."
            )
    if options.patterns:
        source = apply_patterns(source, options)
    if options.split_files:
        source = apply_split_files(source, options)
    if options.masks:
        source = with_masks(source, options, options.masks, empty_folders)
    for name, folder in options.pairs:
        source = with_pair(source, options, name, folder, empty_folders)
    if options.exclude:
        root = options.root or (options.source if options.source.is_dir() else options.source.parent)
        source = apply_exclusions(source, options.exclude, root)
    return source


def _open(options: Options) -> tuple[Source, list[str]]:
    """Returns the source and, if it is a plain folder, the empty folders in it."""
    path = options.source
    if path == PYTHON_SOURCE:
        return open_python(options), []
    if not path.is_dir():
        return _open_file(options), []
    if is_pack(str(path)):
        return open_pack(options), []
    if (path / (EXPORTED_MANIFEST + FIELDS_SUFFIX)).is_file():
        return open_manifest(replace(options, source=path / EXPORTED_MANIFEST)), []
    if (path / "data.mdb").is_file():
        return open_database(options, path / "data.mdb"), []
    if (path / "dataset_dict.json").is_file() or ((path / "state.json").is_file() and any(path.glob("*.arrow"))):
        from packer.sources.parquet import open_saved_dataset  # needs an extra

        return open_saved_dataset(options), []
    tree = scan(path, options.left_out, options.on_listed)
    return _open_tree(options, tree), tree.empty_folders() if options.masks or options.pairs else []


def _open_file(options: Options) -> Source:
    path, name = options.source, options.source.name.lower()
    check_regular(path)
    if name.endswith((*TABLE_SUFFIXES, ".txt")):
        return open_manifest(options)
    if name.endswith(".json"):
        return open_coco(options)
    if name.endswith((".yaml", ".yml")):
        from packer.sources.boxes.yolo import open_yolo  # its parser is slow to import

        return open_yolo(options)
    if name.endswith((".mdb", ".lmdb")):
        return open_database(options, path)
    if name.endswith((".npy", ".npz")):
        return open_arrays(options)
    if name.endswith((*ARCHIVE_SUFFIXES, ".parquet", ".arrow")) or TFRECORD_NAME.fullmatch(name):
        return _open_shards(options, [""], name)
    if format_name := unread_format(read_head(path), name):
        raise BuildError(f"{path} is {format_name}, which is not read. {_remedy(format_name)}")
    raise BuildError(
        f"{path} is no known kind of source. Give a folder, a .csv, .tsv or .jsonl manifest, a zip or tar archive, "
        "a .parquet, .tfrecord or .npz file, an LMDB, a COCO .json or a YOLO .yaml."
    )


def _open_tree(options: Options, tree: Folder) -> Source:
    path = options.source
    if options.masks and options.masks.resolve() == path.resolve():
        drop_mask_folders(tree)
    others, count = tree.other_files(), tree.count()
    if count <= _STRAY_IMAGES and (shards := _shards_among(options, tree, others)):
        source = _open_shards(options, shards, shards[0].lower())
        rest = sorted({*others, *(image.path for image in tree.items(""))} - {*shards, *(i.path for i in source.items)})
        return source.with_notes(note_on_ignored(rest, "beside the shards")) if rest else source
    if boxes := open_boxes(options, tree, others):
        return boxes
    if not count:
        raise BuildError(f"{path} holds no images.{_hint_on(others)}")
    if names_arrays(paths := [image.path for folder in tree.walk() for image in folder.images]):
        return open_arrays(options, paths)
    return open_folder(options, tree)


def _shards_among(options: Options, tree: Folder, others: Sequence[str]) -> list[str]:
    """Returns the files of one kind that hold the images, if any do."""
    archives = sorted(name for name in others if name.lower().endswith(ARCHIVE_SUFFIXES))
    # A table of a tar's name, as img2dataset writes it, only describes that tar.
    described = {name.removesuffix(".tar") + ".parquet" for name in archives}
    tables = sorted(name for name in others if name.lower().endswith(".parquet") and name not in described)
    if found := tables or sorted(filter(TFRECORD_NAME.fullmatch, others)):
        return found
    image_bytes = sum(image.size_bytes for folder in tree.walk() for image in folder.images)
    archive_bytes = sum(file.stat().st_size for name in archives if (file := options.source / name).is_file())
    return archives if archive_bytes >= 100 * image_bytes else []


def _open_shards(options: Options, names: list[str], example: str) -> Source:
    """Opens files of the same kind as `example`. The readers of Parquet and TFRecord need extras."""
    if example.endswith(ARCHIVE_SUFFIXES):
        return open_archives(options, names)
    if example.endswith((".parquet", ".arrow")):
        from packer.sources.parquet import open_parquet

        return open_parquet(options, names)
    from packer.sources.tfrecord import open_tfrecords

    return open_tfrecords(options, names)


def _hint_on(others: Sequence[str]) -> str:
    for name in others:
        if format_name := unread_format(name=name):
            return f" {name} is {format_name}, which is not read. {_remedy(format_name)}"
        if name.lower().endswith((".npz", ".arrow")):
            return f" If {name} holds them all, give that file as the source. Or else use packer.build."
    return f" It has {len(others):,} other files, such as {others[0]}." if others else ""


def _remedy(format_name: str) -> str:
    if "archive" in format_name:
        return "Unpack it first."
    return "Save it as CSV." if "spreadsheet" in format_name else _USE_PYTHON
