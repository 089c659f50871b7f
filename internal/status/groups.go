package status

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/tierlog/tierlog/internal/cluster"
)

// group is the position of a consumer group or share group in a partition.
type group struct {
	name string
	// offset is the next to read. Without hasOffset it is the log start.
	offset              int64
	hasOffset, caughtUp bool
	// timestamp is that of the next record, in Unix milliseconds, or negative for none.
	timestamp int64
}

// age is that of the group's next record, or 0 if there is none or it has no timestamp.
func (g group) age(now time.Time) time.Duration {
	if g.caughtUp || g.timestamp < 0 {
		return 0
	}
	return now.Sub(time.UnixMilli(g.timestamp))
}

// findGroups looks up the next record of each group that reads the topic.
func (p *Partition) findGroups(ctx context.Context, client *cluster.Client) error {
	if p.Live.Err != nil || !p.Live.DeletesByRetention() {
		return p.Live.Err
	}
	groups := map[string]group{}
	for name, offsets := range p.Live.Groups {
		committed, ok := offsets[p.Partition]
		groups[name] = group{name: name, offset: committed.Offset, hasOffset: ok}
	}
	for name, offsets := range p.Live.ShareGroups {
		offset, ok := offsets[p.Partition]
		groups[name] = group{name: name, offset: offset, hasOffset: ok}
	}
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		g := groups[name]
		g.offset = max(g.offset, p.Live.StartOffsets[p.Partition])
		// Transaction markers do not count: a group that has read every record may still have one ahead of it.
		timestamp, found, err := client.FirstRecord(ctx, p.Live, p.Partition, g.offset, false)
		if err != nil {
			return fmt.Errorf("group %q: %w", name, err)
		}
		g.timestamp, g.caughtUp = timestamp, !found
		p.groups = append(p.groups, g)
	}
	return nil
}
