# No file-type tag exists for these files, so they are matched by name. The hooks are serial because
# protolint spreads the work itself, and reports a net once however many solvers name it.
- id: protolint-check
  name: protolint check
  description: Find mistakes in Caffe nets and solvers.
  entry: protolint check
  language: python
  files: \.prototxt(\.txt)?$
  require_serial: true

- id: protolint-fmt
  name: protolint fmt
  description: Format Caffe nets and solvers.
  entry: protolint fmt
  language: python
  files: \.prototxt(\.txt)?$
  require_serial: true
