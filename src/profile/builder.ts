// Collects a reader's events in file order, then links them into a Profile.
import { counted } from '../core/format.ts';
import { linkEvents, nestHostEvents } from './link.ts';
import {
  type Collective,
  GPU_EVENT_COLUMNS,
  HOST_EVENT_COLUMNS,
  type LaunchConfig,
  type PeakMemory,
  type Profile,
  type RecordedInput,
  type Warning,
} from './profile.ts';
import { StringTable } from './string-table.ts';
import { TableBuilder } from './table.ts';

/** Values that many events share, stored once. */
class Pool<Value> {
  readonly values: Value[] = [];
  private readonly indexes = new Map<string, number>();

  indexOf(key: string, create: () => Value): number {
    let index = this.indexes.get(key);
    if (index === undefined) {
      index = this.values.push(create()) - 1;
      this.indexes.set(key, index);
    }
    return index;
  }
}

export type ProfileHeader = Pick<Profile, 'format'> &
  Partial<Pick<Profile, 'vendor' | 'devices' | 'rank' | 'worldSize' | 'records'>>;

export class ProfileBuilder {
  readonly strings = new StringTable();
  // The ids that join events are needed only until `finish`.
  readonly gpuEvents = new TableBuilder({ ...GPU_EVENT_COLUMNS, correlation: Float64Array, opId: Float64Array });
  /** `linkId` is an API call's correlation id, or the id by which kernels name an op. */
  readonly hostEvents = new TableBuilder({ ...HOST_EVENT_COLUMNS, linkId: Float64Array });
  readonly launchConfigs = new Pool<LaunchConfig>();
  readonly collectives = new Pool<Collective>();
  readonly opInputs = new Pool<readonly RecordedInput[]>();
  readonly peakMemoryByDevice = new Map<number, PeakMemory>();
  private readonly warnings: Warning[] = [];

  warn(code: string, message: string): void {
    this.warnings.push({ code, message });
  }

  /** Warns "3 things …" unless there are none. */
  warnOf(count: number, thing: string, code: string, predicate: string): void {
    if (count > 0) this.warn(code, `${counted(count, thing)} ${predicate}`);
  }

  finish(header: ProfileHeader): Profile {
    const { correlation, opId, ...gpuEvents } = this.gpuEvents.finish();
    const { linkId, ...hostEvents } = this.hostEvents.finish();
    nestHostEvents(hostEvents);
    linkEvents(gpuEvents, hostEvents, { correlation, opId, linkId });
    return {
      vendor: null,
      devices: [],
      records: [],
      rank: null,
      worldSize: null,
      ...header,
      strings: this.strings.strings,
      gpuEvents,
      hostEvents,
      launchConfigs: this.launchConfigs.values,
      collectives: this.collectives.values,
      opInputs: this.opInputs.values,
      peakMemoryByDevice: this.peakMemoryByDevice,
      warnings: this.warnings,
    };
  }
}
