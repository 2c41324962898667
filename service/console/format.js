const NONE = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const count = (number) => number?.toLocaleString("en") ?? NONE;

export const short = (number) => (number == null ? NONE : compact.format(number));

export function bytes(number) {
  const power = Math.min(5, Math.floor(Math.log10(Math.max(1, number)) / 3));
  return `${Number((number / 1000 ** power).toPrecision(3))} ${["B", "kB", "MB", "GB", "TB", "PB"][power]}`;
}

export const rate = (progress) => (progress ? `${short(progress.rate)}/s` : NONE);

export const readsHistory = (progress) => progress?.backlog_bytes > 0;

export const lag = (progress) => (readsHistory(progress) ? bytes(progress.backlog_bytes) : short(progress?.lag));

export function phase(progress) {
  if (readsHistory(progress)) return "Backfill";
  if (progress?.lag == null) return NONE;
  return progress.waiting_for ? "Catching up" : "Live";
}

export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");

export function moment(time) {
  if (time == null) return NONE;
  const day = (date) => date.toLocaleDateString("en-GB", { day: "numeric", month: "short" });
  const own = day(new Date(time));
  return own === day(new Date()) ? clock(time) : `${own} ${clock(time)}`;
}

// A job that is told to stop still runs for a moment.
export const stateOf = (job) => (job.desired === "stopped" && job.instance ? "stopping" : job.state);
