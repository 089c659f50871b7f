package main

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// recordedGaps returns the gaps of each partition that has some. It sets the Err of
// a partition whose manifest cannot be read, unless that is damage, which Verify reports.
func recordedGaps(ctx context.Context, archive *tier.Archive, partitions []tier.VerifiedPartition) map[tier.PartitionID][]tier.Gap {
	infos := make([]tier.PartitionInfo, len(partitions))
	var g errgroup.Group
	g.SetLimit(8)
	for i, verified := range partitions {
		if verified.Err != nil {
			continue
		}
		g.Go(func() error {
			p, err := archive.Partition(ctx, verified.PartitionID)
			if err == nil {
				infos[i], err = p.Info(ctx)
			}
			if !errors.Is(err, record.ErrCorrupt) && !errors.Is(err, tier.ErrNotArchived) {
				partitions[i].Err = err
			}
			return nil
		})
	}
	_ = g.Wait() // each failure is in its partition
	gaps := map[tier.PartitionID][]tier.Gap{}
	for _, info := range infos {
		if len(info.Gaps) > 0 {
			gaps[info.PartitionID] = info.Gaps
		}
	}
	return gaps
}
