// Numbers and times, as people read them.

export const number = (n) => n.toLocaleString("en");
export const counted = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;

const formatter = (options) => {
  const format = new Intl.DateTimeFormat([], { hourCycle: "h23", ...options });
  return (time) => format.format(new Date(time));
};
export const clock = formatter({ hour: "2-digit", minute: "2-digit", second: "2-digit" });
export const minute = formatter({ hour: "2-digit", minute: "2-digit" });
export const shortDay = formatter({ month: "short", day: "numeric" });
export const day = formatter({ weekday: "long", year: "numeric", month: "long", day: "numeric" });

export function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 3), value = bytes / 1024 ** power;
  return `${value.toFixed(power && value < 10 ? 1 : 0)} ${["bytes", "KiB", "MiB", "GiB"][power]}`;
}

export function duration(seconds) {
  const s = Math.max(Math.floor(seconds), 0), m = Math.floor(s / 60), hours = Math.floor(m / 60);
  if (hours >= 48) return `${Math.floor(hours / 24)} days`;
  return hours ? `${hours} h ${m % 60} min` : m ? `${m} min ${s % 60} s` : `${s} s`;
}
