// Starts `protolint lsp` for prototxt files. Every feature lives in the server.

const path = require("node:path");
const vscode = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;
let log;

async function start() {
  if (!vscode.workspace.isTrusted) return;
  const cwd = vscode.workspace.workspaceFolders?.[0].uri.fsPath;
  const setting = vscode.workspace.getConfiguration("protolint").get("path");
  const command = cwd && /[\\/]/.test(setting) ? path.resolve(cwd, setting) : setting;
  const starting = new LanguageClient(
    "protolint",
    { command, args: ["lsp"], options: { cwd } },
    { documentSelector: [{ language: "prototxt" }], outputChannel: log },
  );
  try {
    await starting.start();
    client = starting;
  } catch {
    askForPath(command);
  }
}

async function askForPath(command) {
  const choice = await vscode.window.showErrorMessage(
    `Cannot run "${command} lsp". Install protolint, or set protolint.path to its command.`,
    "Open settings",
  );
  if (choice) vscode.commands.executeCommand("workbench.action.openSettings", "protolint.path");
}

async function stop() {
  const stopping = client;
  client = undefined;
  if (stopping?.isRunning()) await stopping.stop();
}

// Chained, so that two quick restarts never leave two servers running.
let restarting = Promise.resolve();

function restart() {
  restarting = restarting.then(stop).then(start, start);
  return restarting;
}

function activate(context) {
  log = vscode.window.createOutputChannel("protolint");
  context.subscriptions.push(
    log,
    vscode.commands.registerCommand("protolint.restart", restart),
    vscode.workspace.onDidGrantWorkspaceTrust(restart),
    vscode.workspace.onDidChangeConfiguration((change) => {
      if (change.affectsConfiguration("protolint.path")) restart();
    }),
  );
  return restart();
}

module.exports = { activate, deactivate: stop };
