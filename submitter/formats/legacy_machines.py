"""AI Platform's machine names and scale tiers, in today's terms."""

from submitter.job.hardware import K80, P100, V100

# Name: machine, accelerator, count. Google published the GPUs; the GPU machines' sizes are unconfirmed.
MACHINES: dict[str, tuple[str, str | None, int]] = {
    "standard": ("n1-standard-4", None, 0),
    "large_model": ("n1-highmem-8", None, 0),
    "complex_model_s": ("n1-highcpu-8", None, 0),
    "complex_model_m": ("n1-highcpu-16", None, 0),
    "complex_model_l": ("n1-highcpu-32", None, 0),
    "standard_gpu": ("n1-standard-8", K80, 1),
    "complex_model_m_gpu": ("n1-standard-16", K80, 4),
    "complex_model_l_gpu": ("n1-standard-32", K80, 8),
    "standard_p100": ("n1-standard-8", P100, 1),
    "complex_model_m_p100": ("n1-standard-16", P100, 4),
    "standard_v100": ("n1-standard-8", V100, 1),
    "large_model_v100": ("n1-highmem-8", V100, 1),
    "complex_model_m_v100": ("n1-standard-16", V100, 4),
    "complex_model_l_v100": ("n1-standard-32", V100, 8),
}

# Tier: each role's machine name and count. The machines are unconfirmed.
TIERS: dict[str, dict[str, tuple[str, int]]] = {
    "basic": {"primary": ("standard", 1)},
    "basicgpu": {"primary": ("standard_gpu", 1)},
    "basictpu": {"primary": ("standard", 1), "workers": ("cloud_tpu", 1)},
    "standard1": {
        "primary": ("complex_model_s", 1),
        "workers": ("complex_model_s", 4),
        "servers": ("standard", 3),
    },
    "premium1": {
        "primary": ("complex_model_m", 1),
        "workers": ("complex_model_m", 19),
        "servers": ("large_model", 11),
    },
}
