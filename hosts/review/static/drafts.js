// A reviewer's comments, note and viewed marks for one digest, persisted in localStorage.

const PREFIX = "draft-1 ";
const RETENTION_MILLISECONDS = 30 * 86400 * 1000;

export function openDraft(digest) {
  for (const key of Object.keys(localStorage).filter((key) => key.startsWith(PREFIX))) {
    if (Date.now() - JSON.parse(localStorage.getItem(key)).at > RETENTION_MILLISECONDS) localStorage.removeItem(key);
  }
  const key = PREFIX + digest;
  const read = () => ({ comments: {}, viewed: {}, note: "", ...JSON.parse(localStorage.getItem(key)) });
  return {
    read,
    // Reread before each write, so that two tabs do not overwrite each other's comments.
    update(edit) {
      const draft = read();
      edit(draft);
      localStorage.setItem(key, JSON.stringify({ ...draft, at: Date.now() }));
    },
    discard: () => localStorage.removeItem(key),
  };
}
