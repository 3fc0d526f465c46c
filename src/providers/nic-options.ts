/** How to set up a software NIC. */
export interface NicOptions {
  /** An IP address of this machine, whose UDP port 4791 the NIC takes. By default, a free loopback address. */
  readonly address?: string;
}

export const NIC_OPTIONS: readonly (keyof NicOptions)[] = ['address'];
