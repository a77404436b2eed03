/** A first-in, first-out queue. `Array.shift` takes linear time once an array is large. */
export class Queue<T> {
  #front: T[] = []; // Reversed: the next item is last.
  #back: T[] = [];

  get length(): number {
    return this.#front.length + this.#back.length;
  }

  push(item: T): void {
    this.#back.push(item);
  }

  unshift(item: T): void {
    this.#front.push(item);
  }

  peek(): T | undefined {
    return this.#front.at(-1) ?? this.#back[0];
  }

  shift(): T | undefined {
    if (this.#front.length === 0) [this.#front, this.#back] = [this.#back.reverse(), this.#front];
    return this.#front.pop();
  }

  toArray(): T[] {
    return [...this.#front].reverse().concat(this.#back);
  }

  removeIf(unwanted: (item: T) => boolean): void {
    this.#back = this.toArray().filter((item) => !unwanted(item));
    this.#front = [];
  }
}

/** Collects a byte stream, and copies only when what is asked for spans chunks. */
export class ByteQueue {
  #chunks: Buffer[] = [];
  #length = 0;

  get length(): number {
    return this.#length;
  }

  push(chunk: Buffer): void {
    this.#chunks.push(chunk);
    this.#length += chunk.length;
  }

  /** `count` must not exceed `length`. */
  peek(count: number): Buffer {
    return this.#contiguous(count).subarray(0, count);
  }

  take(count: number): Buffer {
    const first = this.#contiguous(count);
    if (first.length === count) this.#chunks.shift();
    else this.#chunks[0] = first.subarray(count);
    this.#length -= count;
    return first.subarray(0, count);
  }

  #contiguous(count: number): Buffer {
    let first = this.#chunks[0];
    if (!first || first.length < count) {
      first = Buffer.concat(this.#chunks);
      this.#chunks = [first];
    }
    return first;
  }
}

/** A promise with its two ends exposed. */
export class Deferred<T> {
  resolve!: (value: T) => void;
  reject!: (error: Error) => void;
  readonly promise = new Promise<T>((resolve, reject) => {
    this.resolve = resolve;
    this.reject = reject;
  });
}

/** Lets callers wait for some state to change, and then look at it again. */
export class Change {
  #next?: Deferred<void>;

  wait(): Promise<void> {
    return (this.#next ??= new Deferred()).promise;
  }

  announce(): void {
    this.#next?.resolve();
    this.#next = undefined;
  }
}
