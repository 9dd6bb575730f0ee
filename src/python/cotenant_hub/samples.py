"""Typical requests, in the format of `sample_inputs`, and the inputs that a conversion tries."""

from __future__ import annotations

import base64
import io
from typing import Any

import numpy as np

Request = dict[str, Any]

_QUESTIONS = [
    "How do I reset my password?",
    "cheap flights to Lisbon in March",
    "What is the boiling point of water at high altitude?",
    "why does bread go stale",
    "Can I return an item without the receipt?",
    "best way to learn the violin as an adult",
    "Where do swifts spend the winter?",
    "Which train goes to the airport?",
]
_SENTENCES = [
    "Thanks, that worked.",
    "The soup was cold.",
    "Nobody answered the door.",
    "The parcel arrived two days late.",
    "She plays the cello on Sundays.",
    "Our meeting has moved to Thursday afternoon.",
    "A thick fog closed the harbour until noon.",
    "The battery barely lasts through a working day.",
    "He planted three rows of beans behind the shed.",
    "Prices rose more slowly than expected in the spring.",
    "I would happily stay at this little hotel again.",
    "The library will be closed for repairs until next month.",
    "Two children are building a sandcastle near the water's edge.",
    "Please send the signed contract back before the end of the week.",
    "The film starts well, but the last hour drags on and on.",
    "After the update, the app crashes whenever I open the camera.",
    "Swifts leave Europe in August and spend the winter over central Africa.",
    "The council voted to widen the cycle lane along the old canal.",
    "Choose Forgot password on the sign-in page, and we will email you a link.",
    "Goods may be returned within thirty days if they are unused and in their box.",
    "Trains to the airport leave from platform four every twelve minutes until midnight.",
    "Although the first half was scrappy, the home side scored twice after the break.",
    "Bread goes stale because its starch slowly forms crystals, and not only because it dries out.",
    "The doctor advised a week of rest, plenty of water and no screens late at night.",
    "Air pressure falls as you climb, so water boils at a lower temperature and pasta takes longer "
    "to cook.",
    "I ordered the blue jacket in a medium, but the one that came was green and at least two sizes "
    "too large.",
    "Adults who take up an instrument do best with short daily practice and a teacher who corrects "
    "their posture early on.",
    "The company said that sales had grown for a third quarter running, though higher shipping "
    "costs had eaten most of the gain.",
    "When the river rose in the night, the farmers drove their sheep up to the ridge and waited "
    "there until the rain had passed.",
    "The study followed nine hundred volunteers for six years, and found that those who walked to "
    "work slept longer and took fewer days off than those who drove.",
    "To install the printer, connect it to the same network as your computer, open the settings "
    "page, choose Add device, and wait until its name appears in the list.",
    "The museum's new wing, which took eleven years to build and cost nearly twice its budget, "
    "opens on Saturday with a show of maps, globes and instruments lent by collectors from more "
    "than twenty countries.",
]

# Of unequal lengths, so that a batch of them is padded.
AWKWARD_TEXTS = (
    _SENTENCES[7],
    "  Ünïcödé, CAPITALS,\ttabs and\nlines: naïve café № 5, 3.14 … \U0001f642 ",
    "東京は晴れです。Завтра будет дождь. مرحبا",
    "a",
    _SENTENCES[-1],
)


def sentences() -> list[Request]:
    return [{"text": {"content": [text], "shape": [1]}} for text in (*_QUESTIONS, *_SENTENCES)]


def rerankings() -> list[Request]:
    """A question with two to four passages."""
    requests = []
    for index, question in enumerate(_QUESTIONS * 3):
        passages = _SENTENCES[index::3][: 2 + index % 3]
        content = [text for passage in passages for text in (question, passage)]
        requests.append({"text": {"content": content, "shape": [len(passages), 2]}})
    return requests


def long_text(tokens: int) -> str:
    """It has more than so many tokens."""
    words = " ".join(_SENTENCES).split()
    return " ".join(words * (tokens // len(words) + 2))


def photograph(width: int, height: int) -> bytes:
    """A JPEG with detail at every scale, which costs as much to decode as a real one."""
    from PIL import Image

    random = np.random.default_rng(width)
    pixels = np.full((height, width, 3), 128.0)
    for side in (3, 10, 40, 160):
        noise = Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8))
        layer = noise.resize((width, height), Image.Resampling.BICUBIC)
        pixels += (np.asarray(layer) - 128.0) * side**-0.4
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file, "JPEG", quality=85)
    return file.getvalue()


def photographs() -> list[Request]:
    content = {"b64": base64.b64encode(photograph(640, 480)).decode()}
    return [{"image": {"content": content, "shape": [1]}}]
