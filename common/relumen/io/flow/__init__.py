"""4D flow files: HDF5, NIfTI, masks, planes and ParaView."""
