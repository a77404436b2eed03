// Reads the flat form that profiles have: `key = string` and `key = [strings]`, nothing nested.
// Errors name the line and never quote it, since it may hold the password.
import { invalidConfiguration } from "./errors";

export type FlatValue = string | string[];

const SPACE = /[ \t]*/y;
const BLANKS = /(?:[ \t\n]|\r\n|#[^\n]*)*/y;
const LINE_END = /[ \t]*(?:#[^\n]*)?(?:\r?\n|$)/y;
const BARE_KEY = /[A-Za-z0-9_-]+/y;
const BASIC_STRING = /"(?:[^"\\\r\n]|\\.)*"/y;
const LITERAL_STRING = /'[^'\r\n]*'/y;

class Scanner {
  #at = 0;

  constructor(private readonly text: string) {}

  get finished(): boolean {
    return this.#at === this.text.length;
  }

  take(pattern: RegExp): string | undefined {
    pattern.lastIndex = this.#at;
    const match = pattern.exec(this.text)?.[0];
    this.#at += match?.length ?? 0;
    return match;
  }

  fail(problem: string): never {
    const line = this.text.slice(0, this.#at).split("\n").length;
    throw invalidConfiguration(`line ${line}: ${problem}`);
  }

  string(): string | undefined {
    if (this.take(/"""|'''/y)) this.fail("multi-line strings are not supported");
    const basic = this.take(BASIC_STRING);
    if (basic === undefined) return this.take(LITERAL_STRING)?.slice(1, -1);
    try {
      return JSON.parse(basic) as string;
    } catch {
      this.fail("a string has an escape or control character that JSON does not allow");
    }
  }

  value(key: string): FlatValue {
    if (!this.take(/\[/y)) return this.string() ?? this.fail(`${key} must be a quoted string`);
    const items: string[] = [];
    for (this.take(BLANKS); !this.take(/\]/y); this.take(BLANKS)) {
      items.push(this.string() ?? this.fail(`${key} must be an array of quoted strings`));
      this.take(BLANKS);
      if (this.take(/,|(?=\])/y) === undefined) this.fail(`expected , or ] in ${key}`);
    }
    return items;
  }
}

export function parseFlatToml(text: string): Map<string, FlatValue> {
  const scanner: Scanner = new Scanner(text);
  const values = new Map<string, FlatValue>();
  for (scanner.take(BLANKS); !scanner.finished; scanner.take(BLANKS)) {
    const key = scanner.take(BARE_KEY) ?? scanner.string();
    if (key === undefined || !scanner.take(/[ \t]*=/y)) {
      scanner.fail("expected key = value; a profile has no tables or dotted keys");
    }
    const name = JSON.stringify(key);
    if (values.has(key)) scanner.fail(`${name} is given twice`);
    scanner.take(SPACE);
    values.set(key, scanner.value(name));
    if (scanner.take(LINE_END) === undefined) scanner.fail(`unexpected text after ${name}`);
  }
  return values;
}
