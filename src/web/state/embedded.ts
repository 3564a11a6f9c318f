/** The bytes that an element holds gzipped and in base64; null where it is empty. */
export async function embedded(id: string): Promise<ArrayBuffer | null> {
  const text = atob(document.getElementById(id)?.textContent ?? '');
  if (text === '') return null;
  const packed = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) packed[index] = text.charCodeAt(index);
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream('gzip'))).arrayBuffer();
}
