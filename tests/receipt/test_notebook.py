"""Receipts in a notebook, on a real kernel."""

from support import needs
from support.receipts import records_of

TRAIN = """
def train(momentum):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4, momentum=momentum))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(3):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).abs().mean().backward()
        optimizer.step()
"""


@needs("nbclient", "ipykernel", "torch")
def test_cells_keep_receipts_and_show_their_comparison():
    import nbclient
    import nbformat

    cells = {
        "first": "import detsdk\ndetsdk.lock(0, receipt='a.receipt')\nimport torch",
        "define": TRAIN,
        "a": "train(0.1)",
        "b": "with detsdk.lock(0, receipt='b.receipt'):\n    train(0.1)",
        "same": "print(detsdk.compare('a.receipt', 'b.receipt').ok)",
        "c": "detsdk.lock(0, receipt='c.receipt')\ntrain(0.9)",
        "differs": "detsdk.compare('a.receipt', 'c.receipt')",
        "c again": "detsdk.lock(0, receipt='c.receipt')\ntrain(0.5)",
    }
    made = {name: nbformat.v4.new_code_cell(text) for name, text in cells.items()}
    notebook = nbformat.v4.new_notebook(cells=list(made.values()))
    nbclient.NotebookClient(notebook, timeout=300, allow_errors=True).execute()
    shown = dict(zip(cells, (each.outputs for each in notebook.cells)))
    assert [shown[name] for name in ("a", "b", "c")] == [[], [], []]
    assert shown["same"][0].text == "True\n"
    page = shown["differs"][0].data["text/html"]
    assert "diverge in step 1, first in the buffers" in page
    assert "<svg" in page
    assert "receipt-exists" in shown["c again"][0].evalue
    assert [len(records_of(f"{name}.receipt")) for name in "abc"] == [3, 3, 3]
