package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/tierlog/tierlog/engine/record"
	"github.com/tierlog/tierlog/internal/catalog"
	"github.com/tierlog/tierlog/internal/cluster"
	"github.com/tierlog/tierlog/internal/exit"
	"github.com/tierlog/tierlog/tier"
)

// checker is one call of Check.
type checker struct {
	Options
	// cluster is empty without a Client.
	cluster    cluster.State
	found      map[tier.PartitionID]*Partition
	topicsSeen []string
	// unreadable are the log directories and topics that could not be listed.
	unreadable []error
}

// findPartitions returns the chosen partitions in order.
func (c *checker) findPartitions(ctx context.Context) ([]*Partition, error) {
	// The archive is read last. Otherwise what was archived and then deleted in
	// between would look like a gap.
	for _, find := range []func(context.Context) error{c.findInCluster, c.findInLogDirs, c.findInArchive} {
		if err := find(ctx); err != nil {
			return nil, err
		}
	}
	if c.Topic == "" {
		for _, warning := range c.Filter.Warnings(c.topicsSeen) {
			c.Warn("%s", warning)
		}
	}
	partitions := slices.AppendSeq([]*Partition{}, maps.Values(c.found))
	slices.SortFunc(partitions, func(a, b *Partition) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.TopicID, b.TopicID), cmp.Compare(a.Partition, b.Partition))
	})
	switch {
	case c.Retention > 0 && len(c.listingErrs()) > 0: // the topic may exist, so the answer is "unchecked"
	case c.Retention > 0 && !slices.ContainsFunc(partitions, func(p *Partition) bool { return p.Live != nil }):
		return nil, errors.New("the cluster shows no such topic to check: see --topic, --topic-id, --topics and --exclude")
	case len(partitions) == 0 && len(c.unreadable) == 0 && c.Topic+c.TopicID != "":
		return nil, fmt.Errorf("topic %s is %w; tierlog ls lists the archived topics", strings.TrimSpace(c.Topic+" "+c.TopicID), tier.ErrNotArchived)
	}
	return partitions, nil
}

// wants also records the name, so that a pattern that matches no topic can be reported.
func (c *checker) wants(topic string) bool {
	c.topicsSeen = append(c.topicsSeen, topic)
	return topic == c.Topic || c.Topic == "" && c.Filter.Matches(topic)
}

// add returns a partition's entry. The report leaves it out if TopicID names another id.
func (c *checker) add(id tier.PartitionID) *Partition {
	p := cmp.Or(c.found[id], &Partition{PartitionID: id})
	if c.TopicID == "" || c.TopicID == id.TopicID || id.TopicID == "" {
		c.found[id] = p
	}
	return p
}

func (c *checker) findInCluster(ctx context.Context) (err error) {
	if c.Client == nil {
		return nil
	}
	describe := c.Client.Audit
	if c.OffsetsOnly {
		describe = c.Client.DescribeOffsets
	}
	c.cluster, err = describe(ctx, c.wants)
	if err != nil {
		return err
	}
	if c.Retention > 0 {
		c.Client.AddShareGroups(ctx, &c.cluster)
	}
	if c.cluster.HiddenErr != nil {
		c.unreadable = append(c.unreadable, c.cluster.HiddenErr)
	}
	for _, t := range c.cluster.Topics {
		if t.Partitions == 0 && t.Err != nil {
			c.unreadable = append(c.unreadable, fmt.Errorf("topic %q: %w", t.Topic, t.Err))
		}
		for number := range t.Partitions {
			c.add(tier.PartitionID{Topic: t.Topic, TopicID: t.TopicID, Partition: number}).Live = t
		}
	}
	return c.checkSameCluster(ctx, c.cluster.ID, "--bootstrap-server")
}

func (c *checker) findInLogDirs(ctx context.Context) error {
	if c.Dirs == nil {
		return nil
	}
	replicas, err := catalog.Replicas(ctx, c.Dirs, c.wants)
	if err != nil {
		c.unreadable = append(c.unreadable, err)
	}
	var clusterID string
	for _, r := range replicas {
		p := c.add(r.ID)
		p.err = r.Err
		if r.Err == nil {
			p.replica, clusterID = &r, cmp.Or(r.State.ClusterID, clusterID)
		}
	}
	return c.checkSameCluster(ctx, clusterID, "the log directories")
}

func (c *checker) checkSameCluster(ctx context.Context, clusterID, source string) error {
	return exit.OtherCluster(c.Archive.CheckCluster(ctx, clusterID), source)
}

func (c *checker) findInArchive(ctx context.Context) error {
	topics, err := archivedTopics(ctx, c.Archive, c.Topic)
	switch {
	case errors.Is(err, tier.ErrNoArchive):
		c.Warn("%s: %s", c.Location, err)
	case errors.Is(err, record.ErrCorrupt):
		c.unreadable = append(c.unreadable, err)
	case err != nil && !errors.Is(err, tier.ErrNotArchived):
		return err
	}
	chosen := histories(slices.DeleteFunc(topics, func(t tier.Topic) bool { return !c.wants(t.Name) }), c.TopicID)
	archived := map[[2]string]*archivedTopic{} // by topic name and id
	topicOf := make([]archivedTopic, len(chosen))
	for i, h := range chosen {
		topicOf[i].firstSeen = h.FirstSeen
		for _, id := range h.ids(h.Partitions) {
			c.add(id).inArchive = true
			archived[[2]string{id.Topic, id.TopicID}] = &topicOf[i]
		}
	}
	missing, errs := missingPartitions(ctx, c.Archive, chosen, func(i int, s tier.Snapshot) { topicOf[i].noteSnapshot(s) })
	c.unreadable = append(c.unreadable, errs...)
	for _, id := range missing {
		c.add(id)
	}
	// This includes the partitions that only the cluster or a log directory shows.
	for _, p := range c.found {
		if topic := archived[[2]string{p.Topic, p.TopicID}]; topic != nil {
			p.Missing, p.topic = !p.inArchive, *topic
		}
	}
	return ctx.Err()
}
