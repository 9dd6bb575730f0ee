"""Well-known networks, cut down to a layer or two, as each of PyTorch's exporters writes them."""

import torch
import torchvision.models as vision
import transformers

from harness.exporters import export_both_ways


class Embedder(torch.nn.Module):
    """MiniLM's network, pooled as sentence-transformers does."""

    def __init__(self, **sizes):
        super().__init__()
        self.bert = transformers.BertModel(transformers.BertConfig(**sizes))

    def forward(self, input_ids, attention_mask):
        states = self.bert(input_ids=input_ids, attention_mask=attention_mask)[0]
        mask = attention_mask.unsqueeze(-1).expand(states.size()).float()
        return torch.nn.functional.normalize((states * mask).sum(1) / mask.sum(1).clamp(min=1e-9))


def networks():
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    distilbert = transformers.DistilBertConfig(vocab_size=100, hidden_dim=32, **sizes)
    sizes["intermediate_size"] = 32
    vit = transformers.ViTConfig(image_size=32, patch_size=8, **sizes)
    ids = torch.randint(100, (2, 7))
    text = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}, {0: "batch", 1: "length"}
    image = {"image": torch.randn(2, 3, 32, 32)}, {0: "batch"}
    return {
        "resnet": (vision.ResNet(vision.resnet.BasicBlock, [1, 1, 1, 1]), *image),
        "mobilenet": (vision.MobileNetV2(inverted_residual_setting=[[1, 32, 1, 1]]), *image),
        "vit": (transformers.ViTForImageClassification(vit), *image),
        "minilm": (Embedder(vocab_size=100, **sizes), *text),
        "distilbert": (transformers.DistilBertForSequenceClassification(distilbert), *text),
    }


def export_all(folder):
    exported = [export_both_ways(*case, folder / name) for name, case in networks().items()]
    return [file for files in exported for file in files]
