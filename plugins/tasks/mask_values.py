"""What the values in a set of masks are: ids or colours, classes or a mark for pixels to leave out."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise

from adakit import COLOUR, WHITE, WHITE_OF_16_BITS, InputError

Pixels = Mapping[int, int]  # how many pixels have each value
_STRAY_SHARE = 0.01  # a class this much rarer than the pixels left out around it may be a slip of the brush
_VALUES_OF_A_BLUR, _SHARP_SHARE = 32, 0.9
_MOST_CLASSES_IN_A_SCENE = 100  # the busiest scenes of public sets have a few dozen
_IDS_SHOWN = 12  # enough for the reader to recognise their set


def as_ids(values: Collection[int], single_channel: bool = True) -> dict[int, int]:
    """Masks saved as RGB hold ids if they are grey throughout, or use a single channel as CARLA's do."""
    colours = {value: (value ^ COLOUR).to_bytes(3) for value in values if value >= COLOUR}
    grey = all(len(set(channels)) == 1 for channels in colours.values())
    in_use = {place for channels in colours.values() for place, level in enumerate(channels) if level}
    ids = {value: max(channels) for value, channels in colours.items()}
    hold_ids = grey or (single_channel and len(in_use) == 1)
    return {value: ids.get(value, value) if hold_ids else value for value in values}


def counted_by_id(masks: Sequence[Pixels]) -> Counter[int]:
    """The pixels of each id in all the masks. Colours are left out, and negative ids, which are never classes."""
    by_value: Counter[int] = Counter()
    for pixels in masks:
        by_value.update(pixels)
    by_id: Counter[int] = Counter()
    for value, meant in as_ids(by_value).items():
        if 0 <= meant < COLOUR:
            by_id[meant] += by_value[value]
    return by_id


def require_classes(masks: Sequence[Pixels]) -> None:
    """Refuses masks whose values, which nobody has named, are shades rather than classes."""
    pixels = counted_by_id(masks)
    black_and_white = pixels[0], pixels[WHITE]
    mostly_binary = min(black_and_white) > 0 and sum(black_and_white) > _SHARP_SHARE * pixels.total()
    if len(pixels) > _VALUES_OF_A_BLUR and mostly_binary:
        raise InputError(
            f"the masks look binary with blurred edges, which would give {len(pixels)} classes. "
            "Round them to 0 and 255 or, if the values are classes, name them with --classes."
        )
    if pixels and sum(map(len, masks)) > _MOST_CLASSES_IN_A_SCENE * len(masks):
        raise InputError(
            f"the masks have {len(pixels):,} values, as photos or depth maps do. "
            "If the values are classes, name them with --classes."
        )


def white_id(ids: Collection[int]) -> int:
    return WHITE_OF_16_BITS if WHITE_OF_16_BITS in ids else WHITE


def white_is_a_class(masks: Sequence[Pixels]) -> bool:
    """Whether the highest value, 255 or 65535, is a class like the others. Otherwise it marks pixels to leave out."""
    pixels = counted_by_id(masks)
    white = white_id(pixels)
    others = sorted(pixels.keys() - {white, WHITE})
    if white not in pixels or not others:
        return False
    steps = [higher - lower for lower, higher in pairwise([*others, white])]
    shades_of_grey = others[0] == 0 and max(steps) - min(steps) <= 1  # as 0, 128, 255
    if shades_of_grey or others[-1] > white:
        return True
    if 2 * len(others) <= others[-1]:
        shown = ", ".join(map(str, others[:_IDS_SHOWN])) + (" and more" if len(others) > _IDS_SHOWN else "")
        raise InputError(
            f"beside the ids {shown}, {white} may be a class or may mark pixels to leave out. "
            f"Give --ignore-index {white} to leave them out, or --ignore-index -1 to keep it as a class."
        )
    require_not_binary(masks)
    return False


def require_not_binary(masks: Sequence[Pixels]) -> None:
    """Refuses to leave out 255 where it may be the foreground: among stray values, or masks that write it as 1."""
    pixels = counted_by_id(masks)
    strays = sorted(pixels.keys() - {0, WHITE})
    if not (pixels[0] and pixels[WHITE] and strays):
        return
    ids = as_ids({value for mask in masks for value in mask})
    apart = strays == [1] and not any({1, WHITE} <= {ids[value] for value in mask} for mask in masks)
    if apart or sum(pixels[stray] for stray in strays) < _STRAY_SHARE * pixels[WHITE]:
        raise InputError(
            f"255 may be the foreground of binary masks that also hold the id {strays[0]} "
            f"({pixels[strays[0]]:,} pixels against {pixels[WHITE]:,}), or may mark pixels to leave out. "
            "Give --label-map to say what each id is, or --ignore-index 255 to leave them out."
        )
