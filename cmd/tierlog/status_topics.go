package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/status"
)

// topicTable has a row for each of the first few topics, in the order of their first partitions.
func topicTable(partitions []*status.Partition) string {
	var names []string
	byTopic := map[string][]*status.Partition{}
	for _, p := range partitions {
		if byTopic[p.Topic] == nil {
			names = append(names, p.Topic)
		}
		byTopic[p.Topic] = append(byTopic[p.Topic], p)
	}
	var rows [][]string
	for _, name := range names[:min(len(names), mostRows)] {
		rows = append(rows, topicRow(name, byTopic[name]))
	}
	text := human.Table([]string{"TOPIC", "PARTITIONS", "SIZE", "LAG OFFSETS", "LAG TIME", "PROBLEMS"}, rows)
	if rest := names[len(rows):]; len(rest) > 0 {
		unhealthy := slices.DeleteFunc(slices.Clone(rest), func(name string) bool { return len(byTopic[name][0].Problems) == 0 })
		text += fmt.Sprintf("... and %s, %d with a problem.\n", human.Count(len(rest), "more topic"), len(unhealthy))
	}
	return text + "--topic NAME shows a topic's partitions, and --summary=false all of them.\n"
}

func topicRow(name string, partitions []*status.Partition) []string {
	var size, lagOffsets int64
	var oldest float64
	var offsets, age string
	var kinds []status.ProblemKind
	counts := map[status.ProblemKind]int64{}
	for _, p := range partitions {
		if p.Archived != nil {
			size += p.Archived.Bytes
		}
		if p.Lag != nil {
			lagOffsets += p.Lag.Offsets
			offsets = humanize.Comma(lagOffsets)
		}
		if p.Lag != nil && p.Lag.Seconds != nil {
			oldest = max(oldest, *p.Lag.Seconds)
			age = formatSeconds(oldest)
		}
		for _, kind := range p.Problems {
			if counts[kind] == 0 {
				kinds = append(kinds, kind)
			}
			counts[kind]++
		}
	}
	var problems []string
	for _, kind := range kinds {
		problems = append(problems, wordingOf(kind).label+": "+humanize.Comma(counts[kind]))
	}
	return []string{name, humanize.Comma(int64(len(partitions))), human.Size(size), offsets, age, strings.Join(problems, "; ")}
}
