"""Say what a photo shows, with a pretrained ResNet. Needs the extra `models`."""

import argparse

from graphcell import Tensor, models, ops

NAMES_IMAGENET = "microsoft/resnet-50"  # timm's checkpoints do not name their classes


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name on the Hub, or a folder")
    options = parser.parse_args(argv)

    net = models.ResNet.from_pretrained(options.model)
    labels = net.config.labels or range(net.config.num_classes)
    if labels == range(1000):
        labels = models.ResNetConfig.from_pretrained(NAMES_IMAGENET).labels
    images = Tensor(net.preprocess(options.photo)[None])
    chances = ops.softmax(net(images))[0].asnumpy()
    for index in chances.argsort()[::-1][:5]:
        print(f"{chances[index]:6.1%}  {labels[index]}")


if __name__ == "__main__":
    main()
