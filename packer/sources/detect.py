"""Which kind of source a path is."""

from dataclasses import replace

from packer.errors import BuildError
from packer.sources.archive import ARCHIVE_SUFFIXES, open_archives
from packer.sources.boxes.coco import open_coco
from packer.sources.boxes.detect import open_boxes
from packer.sources.database import open_database
from packer.sources.folder import is_pack, open_folder, scan
from packer.sources.layout import Folder
from packer.sources.limits import check_regular
from packer.sources.manifest import EXPORTED_MANIFEST, FIELDS_SUFFIX, open_manifest
from packer.sources.masks import drop_mask_folders, mask_folder_beside_images, pair_masks
from packer.sources.repack import open_pack
from packer.sources.source import Request, Source
from packer.sources.table import TABLE_SUFFIXES

# A README's few pictures do not make a folder of shards a folder of images.
_STRAY_IMAGES = 5


def open_source(request: Request) -> Source:
    source, empty_folders = _open(request)
    if request.root and source.kind not in ("manifest", "coco", "yolo"):
        raise BuildError(f"--root is for manifests, COCO files and YOLO files, and {request.path} is not one.")
    if (request.path_column or request.split_column) and source.kind not in ("manifest", "parquet"):
        raise BuildError(
            f"--path-column and --split-column are for manifests and Parquet, but {request.path} is neither."
        )
    return pair_masks(source, request, request.masks, empty_folders) if request.masks else source


def _open(request: Request) -> tuple[Source, list[str]]:
    """Returns the source and, if it is a plain folder, the empty folders in it."""
    path = request.path
    if not path.is_dir():
        return _open_file(request), []
    if is_pack(str(path)):
        return open_pack(request), []
    if (path / (EXPORTED_MANIFEST + FIELDS_SUFFIX)).is_file():
        return open_manifest(replace(request, path=path / EXPORTED_MANIFEST)), []
    if (path / "data.mdb").is_file():
        return open_database(request, path / "data.mdb"), []
    tree = scan(path, request.left_out, request.on_listed)
    return _open_tree(request, tree), tree.empty_folders() if request.masks else []


def _open_file(request: Request) -> Source:
    path, name = request.path, request.path.name.lower()
    check_regular(path)
    if name.endswith((*TABLE_SUFFIXES, ".txt")):
        return open_manifest(request)
    if name.endswith(".json"):
        return open_coco(request)
    if name.endswith((".yaml", ".yml")):
        from packer.sources.boxes.yolo import open_yolo  # its parser is slow to import

        return open_yolo(request)
    if name.endswith((".mdb", ".lmdb")):
        return open_database(request, path)
    if name.endswith((*ARCHIVE_SUFFIXES, ".parquet")):
        return _open_shards(request, [""], name)
    raise BuildError(
        f"{path} is no known kind of source. Give a folder, a .csv, .tsv or .jsonl manifest, a zip or tar archive, "
        "a .parquet file, an LMDB, a COCO .json or a YOLO .yaml."
    )


def _open_tree(request: Request, tree: Folder) -> Source:
    path = request.path
    if request.masks and request.masks.resolve() == path.resolve():
        drop_mask_folders(tree)
    others, images = tree.other_files(), tree.count()
    if boxes := open_boxes(request, tree, others):
        return boxes
    for suffixes, strays in ((".parquet", _STRAY_IMAGES), (ARCHIVE_SUFFIXES, 0)):
        if images <= strays and (shards := sorted(name for name in others if name.lower().endswith(suffixes))):
            return _open_shards(request, shards, shards[0].lower())
    if not images:
        hint = f" It has {len(others):,} other files, such as {others[0]}." if others else ""
        raise BuildError(f"{path} holds no images.{hint}")
    if not request.labels and (found := mask_folder_beside_images(tree)):
        raise BuildError(f"{path / found} looks like masks. Pass it to --masks, or --label label if it is a class.")
    return open_folder(request, tree)


def _open_shards(request: Request, names: list[str], example: str) -> Source:
    if not example.endswith(".parquet"):
        return open_archives(request, names)
    from packer.sources.parquet import open_parquet  # needs an extra

    return open_parquet(request, names)
