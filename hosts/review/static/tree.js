// The file tree. A directory whose only child is a directory is merged into one row.

import { createElement } from "./dom.js";

const STATUS_LETTERS = { created: "A", edited: "M", deleted: "D" };

/** Render `files` into `root`, and return each file's button. */
export function buildTree(root, files) {
  const rootDirectory = createDirectory();
  const buttons = files.map(([path, kind], index) => {
    const names = path.split("/");
    const name = createElement("span", { className: "clip grow" }, names.pop());
    const statusLetter = createElement("span", { className: `mark ${kind}`, title: kind }, STATUS_LETTERS[kind]);
    const button = createElement("button", { title: path, value: index }, statusLetter, name);
    let directory = rootDirectory;
    for (const name of names) {
      if (!directory.directories.has(name)) directory.directories.set(name, createDirectory());
      directory = directory.directories.get(name);
    }
    directory.files.push(button);
    return button;
  });
  renderDirectory(root, rootDirectory);
  return buttons;
}

const createDirectory = () => ({ directories: new Map(), files: [] });

function renderDirectory(root, { directories, files }) {
  for (let [name, subdirectory] of directories) {
    while (subdirectory.directories.size === 1 && !subdirectory.files.length) {
      const [[childName, child]] = subdirectory.directories;
      [name, subdirectory] = [`${name}/${childName}`, child];
    }
    const rows = createElement("div");
    renderDirectory(rows, subdirectory);
    root.append(createElement("details", { open: true }, createElement("summary", { className: "clip" }, name), rows));
  }
  for (const button of files) root.append(button);
}
