"""Field notes in a small, regular English that a tiny language model can learn."""

from random import Random

_HABITS = {
    "sunflower": ("turns towards the sun", "opens its yellow petals", "leans over the fence"),
    "butterfly": ("rests on a flower", "folds its purple wings", "drifts across the meadow"),
    "fish": ("swims under the bridge", "hides among the reeds", "rises to the surface"),
    "ladybird": ("climbs a blade of grass", "shows its black spots", "hunts along a stem"),
    "mushroom": ("grows beside the old oak", "lifts its brown cap", "pushes through the moss"),
    "fern": ("unrolls a green frond", "spreads in the shade", "drips with rain"),
}
_TIMES = ("At dawn", "At noon", "After the rain", "In the evening", "Later", "All day long")
_LOOKS = ("small", "large", "young", "bright", "pale", "lonely")
_WEATHER = ("The air is warm.", "A cold wind blows.", "Mist lies on the hill.", "The sky is clear.")


def write_note(subject: str, seed: int) -> bytes:
    random = Random(seed)

    def sentence() -> str:
        if random.random() < 0.15:
            return random.choice(_WEATHER)
        who = subject if random.random() < 0.7 else random.choice(list(_HABITS))
        time, look, habit = map(random.choice, (_TIMES, _LOOKS, _HABITS[who]))
        return f"{time}, the {look} {who} {habit}."

    paragraphs = (
        " ".join(sentence() for _ in range(random.randint(4, 8)))
        for _ in range(random.randint(2, 7))
    )
    return "\n\n".join([f"Notes on the {subject}.", *paragraphs]).encode() + b"\n"
