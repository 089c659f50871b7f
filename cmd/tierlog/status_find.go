package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/tier"
)

// findPartitions returns, in order, the chosen partitions of the cluster, of the log
// directories and of the archive.
func (c *statusCommand) findPartitions(ctx context.Context, archive *tier.Archive) ([]*partitionStatus, error) {
	// The archive is read last. Otherwise what was archived and then deleted in
	// between would look like a gap.
	for _, find := range []func(context.Context, *tier.Archive) error{c.findInCluster, c.findInLogDirs, c.findInArchive} {
		if err := find(ctx, archive); err != nil {
			return nil, err
		}
	}
	if c.topic == "" {
		for _, warning := range c.filter.Warnings(slices.Collect(maps.Keys(c.topicsSeen))) {
			c.say("%s", warning)
		}
	}
	partitions := slices.AppendSeq([]*partitionStatus{}, maps.Values(c.partitions))
	slices.SortFunc(partitions, func(a, b *partitionStatus) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.TopicID, b.TopicID), cmp.Compare(a.Partition, b.Partition))
	})
	switch {
	case c.retention > 0 && len(c.listingErrs()) > 0: // the topic may exist, so the answer is "unchecked"
	case c.retention > 0 && !slices.ContainsFunc(partitions, func(p *partitionStatus) bool { return p.live != nil }):
		return nil, errors.New("the cluster shows no such topic to check: see --topic, --topic-id, --topics and --exclude")
	case len(partitions) == 0 && len(c.unreadable) == 0 && c.topic+c.topicID != "":
		return nil, fmt.Errorf("topic %s is %w; tierlog ls lists what is", strings.TrimSpace(c.topic+" "+c.topicID), tier.ErrNotArchived)
	}
	return partitions, nil
}

// wants also notes the name, so that a pattern that matches none can be reported.
func (c *statusCommand) wants(topic string) bool {
	c.topicsSeen[topic] = true
	return topic == c.topic || c.topic == "" && c.filter.Matches(topic)
}

// entry returns a partition's entry, which is left out of the report if --topic-id names another.
func (c *statusCommand) entry(topic, topicID string, partition int32) *partitionStatus {
	id := tier.PartitionID{Topic: topic, TopicID: topicID, Partition: partition}
	p := cmp.Or(c.partitions[id], &partitionStatus{PartitionID: id})
	if c.topicID == "" || c.topicID == topicID || topicID == "" {
		c.partitions[id] = p
	}
	return p
}

func (c *statusCommand) findInCluster(ctx context.Context, archive *tier.Archive) error {
	if c.client == nil {
		return nil
	}
	state, err := c.client.Audit(ctx, c.wants)
	if err != nil {
		return err
	}
	if c.retention > 0 {
		c.client.AddShareGroups(ctx, &state)
	}
	c.live = state
	if state.HiddenErr != nil {
		c.unreadable = append(c.unreadable, state.HiddenErr)
	}
	for _, t := range state.Topics {
		if t.Partitions == 0 && t.Err != nil {
			c.unreadable = append(c.unreadable, fmt.Errorf("topic %q: %w", t.Topic, t.Err))
		}
		for number := range t.Partitions {
			c.entry(t.Topic, t.TopicID, number).live = t
		}
	}
	return checkSameCluster(ctx, archive, state.ID, "--bootstrap-server")
}

func (c *statusCommand) findInLogDirs(ctx context.Context, archive *tier.Archive) error {
	if !c.logDirs.given() {
		return nil
	}
	paths, err := c.logDirs.paths()
	if err != nil {
		return err
	}
	dirs, err := logdir.Open(paths...)
	if err != nil {
		return err
	}
	replicas, err := dirs.Partitions(ctx)
	if err != nil {
		c.unreadable = append(c.unreadable, err)
	}
	var clusterID string
	for _, replica := range replicas {
		if topic, number := replica.Name(); c.wants(topic) {
			state, err := replica.State(ctx)
			p := c.entry(topic, state.TopicID, number)
			p.err = err
			if err == nil {
				p.replica, p.state, clusterID = replica, state, cmp.Or(state.ClusterID, clusterID)
			}
		}
	}
	return checkSameCluster(ctx, archive, clusterID, "the log directories")
}

func checkSameCluster(ctx context.Context, archive *tier.Archive, clusterID, source string) error {
	err := archive.CheckCluster(ctx, clusterID)
	if errors.Is(err, tier.ErrOtherCluster) { // not wrapped, since status has no --adopt to suggest
		return fmt.Errorf("%s; check --archive and %s", err.Error(), source)
	}
	return err
}

func (c *statusCommand) findInArchive(ctx context.Context, archive *tier.Archive) (err error) {
	topics := make([]tier.Topic, 1)
	if c.topic == "" {
		topics, err = archive.Topics(ctx)
	} else {
		topics[0], err = archive.Topic(ctx, c.topic)
	}
	switch {
	case errors.Is(err, tier.ErrNoArchive):
		c.say("%s: %s", c.archive.Archive, err)
	case errors.Is(err, record.ErrCorrupt):
		c.unreadable = append(c.unreadable, err)
	case err != nil && !errors.Is(err, tier.ErrNotArchived):
		return err
	}
	for _, topic := range topics {
		if !c.wants(topic.Name) {
			continue
		}
		for _, history := range topic.Histories {
			for _, number := range history.Partitions {
				c.entry(topic.Name, history.TopicID, number).listed = true
			}
		}
	}
	c.findMissing(ctx, archive, topics)
	return ctx.Err()
}

// findMissing marks the partitions that an archived topic lacks, whether the
// archive, the cluster or a log directory shows that they exist.
func (c *statusCommand) findMissing(ctx context.Context, archive *tier.Archive, topics []tier.Topic) {
	topics = slices.DeleteFunc(topics, func(t tier.Topic) bool { return !c.wants(t.Name) })
	missing, errs := missingPartitions(ctx, archive, topics, c.topicID)
	c.unreadable = append(c.unreadable, errs...)
	for _, id := range missing {
		c.entry(id.Topic, id.TopicID, id.Partition)
	}
	archived := map[tier.PartitionID]bool{}
	for _, p := range c.partitions {
		if p.listed {
			archived[tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID}] = true
		}
	}
	for _, p := range c.partitions {
		p.Missing = !p.listed && archived[tier.PartitionID{Topic: p.Topic, TopicID: p.TopicID}]
	}
}
