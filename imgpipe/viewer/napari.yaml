name: imgpipe
display_name: imgpipe
contributions:
  commands:
    - {id: imgpipe.read, title: Read images and results, python_name: "imgpipe.viewer.plugin:reader_for"}
    - {id: imgpipe.head, title: Open a T1-weighted head, python_name: "imgpipe.viewer.plugin:head_sample"}
    - {id: imgpipe.nuclei, title: Open fluorescent nuclei, python_name: "imgpipe.viewer.plugin:nuclei_sample"}
    - {id: imgpipe.panel, title: Open the pipeline panel, python_name: "imgpipe.viewer.panel:Panel"}
  readers:
    - command: imgpipe.read
      accepts_directories: true
      filename_patterns: [
        "*.nii.gz", "*.nii", "*.hdr.gz", "*.img.gz", "*.hdr", "*.img", "*.mgz", "*.mgh", "*.dcm", "*.ima",
        "*.nrrd", "*.nhdr", "*.mha", "*.mhd", "*.tif", "*.tiff", "*.png", "*.jpg", "*.jpeg", "*.npz", "*.cdb",
        "*.zarr",
      ]
  sample_data:
    - {command: imgpipe.head, key: head, display_name: T1-weighted head (Colin27)}
    - {command: imgpipe.nuclei, key: nuclei, display_name: Fluorescent nuclei (BBBC038)}
  widgets:
    - {command: imgpipe.panel, display_name: Pipeline}
