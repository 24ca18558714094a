"""The ways in which a model with no class names may number the categories of the data."""

from collections.abc import Collection, Mapping

from gpux_tui.datasets.boxes.image_sets import Id

# Each name is at the index of its id in COCO, which skips some numbers.
_COCO_BY_ID = (
    ",person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,,"
    "backpack,umbrella,,,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,,dining table,,,toilet,,tv,laptop,mouse,remote,keyboard,cell phone,"
    "microwave,oven,toaster,sink,refrigerator,,book,clock,vase,scissors,teddy bear,hair drier,"
    "toothbrush"
)
COCO_ID_COUNT = _COCO_BY_ID.count(",") + 1
_MAX_CLASSES = 20_000  # A higher id is a key of some database, and no number of a class.
Numbering = dict[Id, int]


def _coco_lists() -> dict[str, list[str]]:
    by_id = _COCO_BY_ID.split(",")
    return {
        "COCO's 80 classes": list(filter(None, by_id)),
        "COCO's ids": by_id,
        "COCO's ids less 1": by_id[1:],
    }


def _coco_numberings(categories: Mapping[Id, str]) -> dict[str, Numbering]:
    by_id = _COCO_BY_ID.split(",")
    names = {each: name.lower().replace("_", " ") for each, name in categories.items()}
    known = {each: name for each, name in names.items() if name and name in by_id}
    return {
        title: {each: listed.index(name) for each, name in known.items()}
        for title, listed in _coco_lists().items()
    }


def numberings(categories: Mapping[Id, str], used: Collection[Id]) -> dict[str, Numbering]:
    """Return the model's number for each category, in each way that covers all the `used` ones."""
    ids: Numbering = {each: each for each in categories if isinstance(each, int)}
    possible: dict[str, Numbering] = {
        "the data's order": {each: index for index, each in enumerate(categories)},
        "the data's ids": ids,
        "the data's ids less 1": {each: number - 1 for each, number in ids.items()},
        "the data's order from 1": {each: index + 1 for index, each in enumerate(categories)},
    }
    distinct: dict[tuple[int, ...], tuple[str, Numbering]] = {}
    for title, numbers in (possible | _coco_numberings(categories)).items():
        numbering: Numbering = {
            each: number for each, number in numbers.items() if 0 <= number < _MAX_CLASSES
        }
        if all(each in numbering for each in used):
            distinct.setdefault(tuple(numbering[each] for each in used), (title, numbering))
    return dict(distinct.values())


def labels_of(
    title: str, numbering: Numbering, categories: Mapping[Id, str], count: int
) -> list[str]:
    """Return a name for each of `count` classes: the data's, else COCO's, else its number."""
    coco_names = _coco_lists().get(title, [])
    names = dict(enumerate(coco_names)) if len(coco_names) == count else {}
    names |= {number: categories[each] for each, number in numbering.items()}
    return [names.get(number) or str(number) for number in range(count)]
