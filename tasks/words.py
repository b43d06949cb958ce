"""Splits a text into words, in any script, with no model and no dictionary."""

import regex

UNSPACED = r"\p{Han}\p{Hiragana}\p{Line_Break=SA}"
"""Chinese, Japanese, Thai, Lao, Khmer and Burmese put no spaces between words, so each character counts as one."""
_CHARACTER = rf"[{UNSPACED}][\p{{M}}&&\p{{Line_Break=SA}}]*"
_LETTERS = rf"[\w--[{UNSPACED}]]+"
# Emoji, ! and ? are words too, as they often give labels away.
WORD = regex.compile(rf"{_CHARACTER}|[\p{{So}}!?]|{_LETTERS}(?:'{_LETTERS})*", regex.VERSION1)
PIECE = regex.compile(rf"{_CHARACTER}|{_LETTERS}|\S", regex.VERSION1)
_SPACE_INSIDE_A_WORD = regex.compile(r"(?<=\p{Line_Break=SA}) (?=\p{Line_Break=SA})")


def words_of(text: str) -> list[str]:
    return WORD.findall(text.lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))


def count_pieces(text: str) -> int:
    """Words and punctuation marks."""
    return len(PIECE.findall(text))


def as_written(words: list[str]) -> str:
    """Adjacent words as one phrase. The letters of Thai and its like are joined, as one alone means nothing."""
    return _SPACE_INSIDE_A_WORD.sub("", " ".join(words))
