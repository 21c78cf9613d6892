-- Neovim 0.11 or newer: copy this file to ~/.config/nvim/plugin/.
vim.filetype.add({ extension = { prototxt = "pbtxt" } })
vim.lsp.config("protolint", { cmd = { "protolint-caffe", "lsp" }, filetypes = { "pbtxt" } })
vim.lsp.enable("protolint")
vim.lsp.inlay_hint.enable()
