from stockade.cli.output import MAX_ALIKE, Terminal
from stockade.core.notes import ListedNote


def test_many_alike_notes_hide_neither_another_note_nor_a_list(capsys):
    alike = [f"Column 'c{n}': {n + 2} cells are not numbers: 'x' at table.csv:{n}" for n in range(30)]
    listed = [ListedNote(f"Likely misfiled: Inbox:{n}") for n in range(30)]
    terminal = Terminal()
    terminal.notes([*alike, *listed, "Column 'c1' gives the label away.", alike[0]])
    terminal.close()
    shown = [*alike[:MAX_ALIKE], *listed, "Column 'c1' gives the label away."]
    closing = f"and {30 - MAX_ALIKE} more like those above."
    assert capsys.readouterr().err.splitlines() == [f"Note: {text}" for text in (*shown, closing)]
