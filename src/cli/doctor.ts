export async function doctor(_program: string, _options: object): Promise<void> {}
