import type { Warning, WarningCode } from '../core/warnings.ts';

/** A message for each code, or false or null where that warning does not apply. */
export type Messages = Partial<Record<WarningCode, string | false | null>>;

/** Generic, so that a code that the table lacks is an error in a variable too, and not only in a literal. */
export const applicableWarnings = <Given extends Messages>(
  messages: Given & Record<Exclude<keyof Given, WarningCode>, never>,
): Warning[] =>
  Object.entries<string | false | null>(messages).flatMap(([code, message]) =>
    message ? { code: code as WarningCode, message } : [],
  );
