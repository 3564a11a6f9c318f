import { effect, signal } from '@preact/signals';

const system = matchMedia('(prefers-color-scheme: dark)');
export const isDark = signal(system.matches);

system.addEventListener('change', () => {
  isDark.value = system.matches;
});
effect(() => {
  document.documentElement.style.colorScheme = isDark.value ? 'dark' : 'light';
});
