"""Pairs label files, such as masks and VOC's XML, with the images of their name, but never across folders."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from posixpath import basename, commonpath, dirname
from typing import Any

from packer.sources.places import Place, place_of, words_in
from packer.sources.splits import role_of


class Pairing:
    """Decides which folders of labels go with which folders of images, and only then looks at the files' names.

    So a label whose image is gone stays unused, whatever namesakes other folders hold. `images` and `labels` map paths
    to stems. Empty folders count, since they show where files are missing.
    """

    def __init__(
        self,
        images: Mapping[str, str],
        labels: Mapping[str, str],
        empty_image_folders: Collection[str],
        empty_label_folders: Collection[str],
    ) -> None:
        image_folders = {*map(dirname, images), *empty_image_folders}
        label_folders = {*map(dirname, labels), *empty_label_folders}
        stems = set(labels.values())
        without_strays = {dirname(path) for path, stem in images.items() if stem in stems}.union(empty_image_folders)
        inner = _unwrapped(image_folders | label_folders)
        self._image_places = _places(inner, image_folders, _one_sided(inner, without_strays, label_folders))
        self._label_places = _places(inner, label_folders, _one_sided(inner, label_folders, image_folders))
        self._images: defaultdict[str, dict[Place, list[str]]] = defaultdict(dict)  # by stem
        for path, stem in images.items():
            self._images[stem].setdefault(self._image_places[dirname(path)], []).append(path)
        taken = {self._image_places[folder] for folder in empty_image_folders}
        for path, stem in labels.items():
            if (place := self._label_places[dirname(path)]) in self._images.get(stem, ()):
                taken.add(place)
        self._partners = _partners(set(self._image_places.values()), set(self._label_places.values()), taken)

    @property
    def has_counterparts(self) -> bool:
        """Whether any folder of labels is named as a folder of images is."""
        return any(set(self._image_places.values()) & set(self._label_places.values()))

    def images_of(self, labels: Mapping[str, str], named: Mapping[str, str]) -> dict[str, list[str]]:
        """Returns the images that fit each label best, which are several if nothing decides between them.

        `labels` maps paths to the stems to look for. `named` has the image's file name for labels that state one.
        """
        found, unopposed_labels = {}, []
        # By the label's folder and the image's
        contests_lost, unopposed = Counter[tuple[str, str]](), Counter[tuple[str, str]]()
        for label, stem in labels.items():
            images = self._namesakes(label, stem)
            found[label] = self._closest_images(label, images, named.get(label))
            folders, winners = set(map(dirname, images)), set(map(dirname, found[label]))
            if len(folders) == 1:
                unopposed[dirname(label), dirname(images[0])] += 1
                unopposed_labels.append(label)
            else:
                losers = folders - winners if len(winners) == 1 else folders
                contests_lost.update((dirname(label), folder) for folder in losers)
        # A folder of thumbnails loses to the photos each time. It must not win where a photo is missing.
        rivals = {folders for folders, count in contests_lost.items() if count >= unopposed[folders]}
        for label in unopposed_labels:
            if (dirname(label), dirname(found[label][0])) in rivals:
                found[label] = []
        return found

    def closest_labels(self, image: str, labels: list[str]) -> list[str]:
        """Returns those of the labels that claim `image` whose folders fit its own best."""
        return _best(labels, lambda label: self._closeness(label, image))

    def _closest_images(self, label: str, images: list[str], named: str | None) -> list[str]:
        return _best(images, lambda image: (basename(image) == named, self._closeness(label, image)))

    def _namesakes(self, label: str, stem: str) -> list[str]:
        by_place = self._images.get(stem, {})
        partners = self._partners[self._label_places[dirname(label)]]
        fewer = partners if len(partners) < len(by_place) else by_place
        return sorted(image for place in fewer if place in partners for image in by_place.get(place, ()))

    def _closeness(self, label: str, image: str) -> tuple[bool, int]:
        same_place = self._label_places[dirname(label)] == self._image_places[dirname(image)]
        return same_place, len(set(label.split("/")[:-1]) & set(image.split("/")[:-1]))


def _best(paths: list[str], rank: Callable[[str], Any]) -> list[str]:
    if len(paths) < 2:
        return paths
    highest = max(map(rank, paths))
    return [path for path in paths if rank(path) == highest]


def _unwrapped(folders: set[str]) -> dict[str, str]:
    """Returns each folder's path without the folders that lie around them all."""
    wrapper = commonpath([folder.lstrip("/") for folder in folders] or [""])
    return {folder: folder.lstrip("/").removeprefix(wrapper) for folder in folders}


def _one_sided(inner: Mapping[str, str], folders: set[str], others: set[str]) -> set[str]:
    """Returns the words in all `folders` and no `others`. Such a word, like "rgb", only says what the files are."""
    words = [set(words_in(inner[folder])) for folder in folders]
    everywhere = set.intersection(*words) if words else set()
    one_sided = everywhere.difference(*(words_in(inner[folder]) for folder in others))
    return {word for word in one_sided if not role_of(word)}


def _places(inner: Mapping[str, str], folders: set[str], ignored: set[str]) -> dict[str, Place]:
    return {folder: place_of(inner[folder], ignored) for folder in folders}


def _partners(images: set[Place], labels: set[Place], taken: set[Place]) -> dict[Place, set[Place]]:
    """Returns the places of images that each place of labels may describe. Those `taken` describe their own.

    One side may be sorted more finely than the other, as images in train/cat are beside masks in train.
    """
    partners = {place: {place} for place in labels}
    for label_place, image_place in _refinements(labels, images):
        if label_place:
            fits = label_place not in taken and image_place not in labels
        else:  # labels outside all folders may serve images at any depth
            fits = label_place not in taken or image_place not in labels
        if fits:
            partners[label_place].add(image_place)
    for image_place, label_place in _refinements(images - labels, labels - images):
        partners[label_place].add(image_place)
    return partners


def _refinements(coarse: set[Place], fine: set[Place]) -> Iterator[tuple[Place, Place]]:
    """Yields each place of `coarse` with each place of `fine` that has all of its names."""
    with_name = defaultdict(set)
    for place in fine:
        for name in place:
            with_name[name].add(place)
    for place in coarse:
        rarest, *others = sorted((with_name[name] for name in place), key=len) or [fine]
        for finer in rarest.intersection(*others):
            yield place, finer
