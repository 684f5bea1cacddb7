import pytest
from sklearn.datasets import load_sample_images

from examples import character_gpt, classify_photo, search_sentences
from tests.models.conftest import strict

__all__ = ["strict"]


def test_the_character_gpt_learns_a_file_that_the_user_names(tmp_path, capsys):
    (file := tmp_path / "text.txt").write_text("naïve gulls fly home\n" * 60, "utf-8-sig", newline="\r\n")
    sizes = "--steps 400 --batch 8 --context 16 --width 32 --layers 1".split()
    assert character_gpt.main([str(file), *sizes]) < 0.5
    assert "naïve gulls" in capsys.readouterr().out
    with pytest.raises(SystemExit, match="1260 characters"):
        character_gpt.main([str(file), *sizes, "--context", "200"])


@pytest.mark.peers
def test_text_is_continued(capsys):
    from examples import generate_text

    generate_text.main(["The capital of France is", "--temperature", "0", "--tokens", "6"])
    assert capsys.readouterr().out == "The capital of France is the capital of the French Republic\n"


@pytest.mark.peers
def test_sentences_are_found_by_meaning(capsys):
    search_sentences.main(["a sleeping cat", "--top", "1"])
    assert "A kitten was asleep" in capsys.readouterr().out


@pytest.mark.peers
def test_a_photo_of_a_flower_is_classified(capsys):
    classify_photo.main([load_sample_images().filenames[1]])
    assert "daisy" in capsys.readouterr().out
