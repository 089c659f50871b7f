package main

import (
	"fmt"
	"strconv"

	"github.com/tierlog/tierlog/internal/human"
	"github.com/tierlog/tierlog/internal/restore"
)

type restoreDataReport struct {
	DryRun     bool              `json:"dryRun"`
	Partitions []restoredReplica `json:"partitions"`
	Bytes      int64             `json:"bytes"`
	Unplanned  []string          `json:"unplanned"`
	Skipped    []restore.Skipped `json:"skipped"`
	Warnings   []string          `json:"warnings"`
	Next       string            `json:"next,omitempty"`
}

type restoredReplica struct {
	Topic     string `json:"topic"`
	TopicID   string `json:"topicId"`
	Partition int32  `json:"partition"`
	Path      string `json:"path"`
	From      int64  `json:"from"`
	Until     int64  `json:"until"`
	Bytes     int64  `json:"bytes"`
	// AlreadyRestored says that an earlier run filled it.
	AlreadyRestored bool `json:"alreadyRestored"`
}

func dataWarnings(data *restore.Data) []string {
	warnings := append([]string{}, restore.Warnings(data.Plans...)...)
	if len(data.Unplanned) > 0 {
		warnings = append(warnings, "not filled, as restore topics has not planned them: "+human.SomeOf(data.Unplanned))
	}
	return warnings
}

func (c *restoreDataCommand) report(data *restore.Data, warnings []string, broker bool) restoreDataReport {
	report := restoreDataReport{
		DryRun: c.dryRun, Partitions: []restoredReplica{}, Bytes: data.Bytes(), Warnings: warnings,
		Unplanned: append([]string{}, data.Unplanned...), Skipped: append([]restore.Skipped{}, data.Skipped...),
	}
	for _, r := range data.Replicas {
		report.Partitions = append(report.Partitions, restoredReplica{
			Topic: r.Plan.Name, TopicID: r.TopicID, Partition: r.Part.Partition, Path: r.Path(),
			From: r.Part.From, Until: r.Part.Until, Bytes: r.Part.Bytes, AlreadyRestored: r.Complete,
		})
	}
	switch {
	case c.dryRun || len(data.Replicas) == 0:
	case broker:
		report.Next = c.nextCommand("groups", "--bootstrap-server", "HOST:PORT")
	default:
		first := data.Replicas[0]
		report.Next = shellLine("tierlog", "consume", "--log-dir", first.LogDir, "--topic", first.Plan.Name)
	}
	return report
}

func (c *restoreDataCommand) print(report restoreDataReport, outcome restoreOutcome, broker bool) error {
	if c.json {
		return printJSON(c.stdout, report)
	}
	if len(report.Partitions) == 0 {
		return nil
	}
	var rows [][]string
	filled := 0
	for _, p := range report.Partitions {
		note := "already restored"
		if !p.AlreadyRestored {
			note, filled = "", filled+1
		}
		rows = append(rows, []string{p.Topic, strconv.Itoa(int(p.Partition)), human.Offsets(p.From, p.Until), human.Size(p.Bytes), note})
	}
	if err := printTable(c.stdout, []string{"TOPIC", "PARTITION", "OFFSETS", "SIZE", "NOTE"}, rows); err != nil {
		return err
	}
	amount := fmt.Sprintf("%s (%s)", human.Count(filled, "partition"), human.Size(report.Bytes))
	summary := fmt.Sprintf("Restored %s. The directory belongs to no cluster. To read it:\n  %s", amount, report.Next)
	if c.dryRun {
		summary = fmt.Sprintf("Would restore %s.", amount)
	} else if broker {
		summary = fmt.Sprintf("Restored %s. Once this has run on every broker with a replica, start them, and then:\n  %s", amount, report.Next)
	}
	_, err := fmt.Fprintln(c.stdout, outcome.shortfall()+summary)
	return err
}
