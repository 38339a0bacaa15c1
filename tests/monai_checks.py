"""The checks that MONAI has for a bundle."""

import json

import monai.bundle

from tests.support import config, read_json

# MONAI's own schema is a download. This one holds the fields that it requires.
PORT = {"required": ["type", "format", "num_channels", "spatial_shape", "dtype", "value_range", "channel_def"]}
PORTS = {"type": "object", "minProperties": 1, "additionalProperties": PORT}
SCHEMA = {
    "required": [
        *(
            "schema",
            "version",
            "monai_version",
            "pytorch_version",
            "numpy_version",
            "required_packages_version",
        ),
        *("task", "description", "authors", "copyright", "network_data_format", "data_type", "image_classes"),
    ],
    "properties": {
        "network_data_format": {
            "required": ["inputs", "outputs"],
            "properties": {"inputs": PORTS, "outputs": PORTS},
        }
    },
}


def passes_monai_checks(root, tmp_path):
    for name, kind in (("train", "train"), ("inference", "infer")):
        workflow = monai.bundle.create_workflow(config_file=config(root, name), workflow_type=kind)
        assert workflow.check_properties() == []
    (tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    metadata = config(root, "metadata")
    monai.bundle.verify_metadata(meta_file=metadata, filepath=tmp_path / "schema.json")
    monai.bundle.verify_net_in_out("network_def", metadata, config(root, "inference"), device="cpu")
    return read_json(metadata)["version"] in read_json(metadata)["changelog"]
