// Numbers and phrases as text.

const number = (value) => value.toLocaleString("en-US");
const count = (value, one, many = `${one}s`) => `${number(value)} ${value === 1 ? one : many}`;
const capitalized = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const phrases = (...parts) => parts.filter(Boolean).join(" · ");
