"""An ordinary Hugging Face Trainer script, which knows nothing of cotenant.

It teaches MiniLM the sentiment of reviews that it makes up. On SIGTERM it saves a checkpoint, and
the next run goes on from there.
"""

import itertools

import torch
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)
from transformers.trainer_utils import get_last_checkpoint

BASE = "sentence-transformers/all-MiniLM-L6-v2"
OUTPUT = "finetuned"

WHO = ["I thought", "We found that", "My sister says", "Everyone agreed that", "To be honest,"]
WHAT = ["the film", "this laptop", "the hotel", "their soup", "the delivery", "that book"]
VERDICTS = {
    "negative": ["dreadful", "a waste of money", "not good", "dull", "worse than expected"],
    "positive": ["wonderful", "worth every penny", "not bad", "a delight", "better than expected"],
}

tokenizer = AutoTokenizer.from_pretrained(BASE)
reviews = [
    {**tokenizer(f"{who} {what} was {verdict}."), "label": label}
    for label, verdicts in enumerate(VERDICTS.values())
    for who, what, verdict in itertools.product(WHO, WHAT, verdicts)
]
trainer = Trainer(
    model=AutoModelForSequenceClassification.from_pretrained(
        BASE, id2label=dict(enumerate(VERDICTS))
    ),
    args=TrainingArguments(
        OUTPUT,
        max_steps=10_000,
        logging_steps=10,
        disable_tqdm=True,
        dataloader_pin_memory=torch.cuda.is_available(),
        enable_jit_checkpoint=True,
        save_total_limit=1,
    ),
    train_dataset=reviews,
    processing_class=tokenizer,
)
trainer.train(resume_from_checkpoint=get_last_checkpoint(OUTPUT))
trainer.save_model()
