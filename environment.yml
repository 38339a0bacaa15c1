# conda env create -f environment.yml, from the checkout's top folder.
name: dgseg
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - .
