"""Published networks, written as ordinary Cells.

A config goes in and a network with random weights comes out. `from_pretrained` takes both from a folder, or
from a repository on the Hugging Face Hub.
"""

from graphcell.models.attention import KeyValueCache
from graphcell.models.bert import Bert, BertClassifier, BertConfig
from graphcell.models.checkpoints import load_tokenizer
from graphcell.models.gpt2 import GPT2, GPT2Config
from graphcell.models.resnet import ResNet, ResNetConfig
from graphcell.models.sentences import SentenceEncoder

__all__ = [
    "GPT2", "GPT2Config", "KeyValueCache", "Bert", "BertClassifier", "BertConfig", "SentenceEncoder",
    "ResNet", "ResNetConfig", "load_tokenizer",
]  # fmt: skip
