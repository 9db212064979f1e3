from edgekit.pipeline.report.summary import collect_notes
from edgekit.pipeline.workspace.manifest import ArtifactRecord

NETWORK = {"widths": [], "heads": [], "order": "", "theta": 1, "preprocess": "", "norm": "none"}
NETWORK |= {"attention": False, "excitation": False, "channels": 8, "parameters": 8, "macs": 8}


def create_record(stage, *removed_layers):
    details = {**NETWORK, "removed": list(removed_layers)}
    return ArtifactRecord(name="model.onnx", stage=stage, identity=stage, status="passed", details=details)


def test_collect_notes_lists_only_layers_removed_by_this_pruning():
    removed_layers = ("head1", "dilations.1.conv2_2")
    exported = create_record("export", *removed_layers)
    pruned = create_record("prune", *removed_layers, "dilations.2.conv2_1", "block4_2")
    assert collect_notes([exported, pruned])[1:] == ["It removed 1 of the blocks, 1 of the dilated branches."]
    assert collect_notes([exported, create_record("prune", *removed_layers)])[1:] == []
