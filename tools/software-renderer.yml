# For machines with no EGL driver and no root.
channels: [conda-forge, nodefaults]
dependencies:
  - mesalib=26
