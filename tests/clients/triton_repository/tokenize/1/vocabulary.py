WORDS = ["[PAD]", "[UNK]", "the", "train", "##ing", "job", "sleep", "##s", "雨", "."]
