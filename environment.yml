# The CPU install, with no CUDA. From the checkout's top folder: conda env create -f environment.yml
name: dgseg
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  # The build with MKL is 0.7 GB larger.
  - pytorch>=2.11=cpu_generic*
  - pytorch-ignite>=0.5
  - timm>=1.0
  - filelock
  - fire
  - jinja2
  - jsonschema
  - matplotlib-base
  - nibabel>=5.2
  - numpy>=2
  - packaging
  - pandas
  - pillow>=11
  - prometheus_client>=0.23
  - pydicom>=3
  - pylibjpeg
  - pylibjpeg-openjpeg
  - safetensors
  - scikit-learn
  - scipy
  - simpleitk>=2.4
  - tensorboard
  - tqdm
  - pip
  # pip adds the rest. On conda-forge, MONAI, highdicom and GDCM are too old, and PyAV, scikit-image and tifffile
  # bring large codec libraries, some of which conflict with torchvision's.
  - pip:
      - .
