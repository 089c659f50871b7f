package restore

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/tier"
)

// checkObjects fails if an object that "restore data" will read was pruned, is missing,
// has the wrong size, lacks its key, or is a damaged index. The user then learns of it before stopping a broker.
func (p *Plan) checkObjects(ctx context.Context, archive *tier.Archive) error {
	report, err := archive.Verify(ctx, tier.VerifyOptions{Topic: p.Topic, TopicID: p.TopicID})
	if err != nil {
		return err
	}
	for _, verified := range report.Partitions {
		if int(verified.Partition) >= len(p.Partitions) {
			continue
		}
		if err := p.checkPartitionObjects(ctx, archive, p.Partitions[verified.Partition], verified); err != nil {
			return fmt.Errorf("%s-%d: %w", p.Topic, verified.Partition, err)
		}
	}
	return nil
}

// checkPartitionObjects checks the extents that have part's planned offsets, and ignores damage elsewhere.
func (p *Plan) checkPartitionObjects(ctx context.Context, archive *tier.Archive, part PartitionPlan, verified tier.VerifiedPartition) error {
	if part.empty() {
		return nil
	}
	if verified.Err != nil {
		return verified.Err
	}
	s, err := p.reopen(ctx, archive, part)
	if err != nil {
		return err
	}
	if s.info.Start > part.From || s.info.End < part.Until {
		return topicErrorf("%s: the plan needs offsets %s, but the archive now has %s", archiveChanged, human.Offsets(part.From, part.Until), human.Offsets(s.info.Start, s.info.End))
	}
	// An extent's .log and .idx differ only in their extension.
	stem := func(key string) string { return strings.TrimSuffix(key, path.Ext(key)) }
	problems := map[string]tier.Problem{}
	for _, problem := range verified.Problems {
		problems[stem(problem.Key)] = problem
	}
	for extent, err := range s.extents(ctx, part.From, part.Until) {
		if err != nil {
			return err
		}
		if err := archive.CheckKey(extent.KeyID); err != nil {
			return fmt.Errorf("offsets %d to %d are encrypted: %w", extent.Base, extent.End-1, err)
		}
		if problem, damaged := problems[stem(extent.Key)]; damaged {
			return fmt.Errorf("offsets %d to %d cannot be read: %w; run tierlog verify, or leave them out with --from-offset or --until-offset",
				extent.Base, extent.End-1, &record.CorruptError{File: problem.Key, Position: -1, Err: errors.New(problem.Detail)})
		}
	}
	return nil
}
