import type { z } from 'zod';
import { InputError } from './input-error.ts';

export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw new InputError(`not valid JSON: ${(error as Error).message}`);
  }
}

/** Checks a value against a schema; the error names the first few fields that are wrong. */
export function validated<Schema extends z.ZodType>(schema: Schema, value: unknown): z.output<Schema> {
  const result = schema.safeParse(value, { error: (issue) => (issue.input === undefined ? 'missing' : undefined) });
  if (result.success) return result.data;
  const problems = result.error.issues.map(({ path, message }) => (path.length ? `${path.join('.')}: ` : '') + message);
  throw new InputError(problems.slice(0, 4).join('; '));
}
