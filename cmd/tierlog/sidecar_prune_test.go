package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tierlog/tierlog/integration/testenv"
	"github.com/tierlog/tierlog/internal/exit"
)

// sidecarUntilLogged runs a sidecar until its log has the words.
func (s site) sidecarUntilLogged(words string, args ...string) {
	s.t.Helper()
	s.withSidecar(args, func(waitForLog func(string)) { waitForLog(words) })
}

// withSidecar runs a sidecar until steps returns.
func (s site) withSidecar(args []string, steps func(waitForLog func(words string))) {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.t.TempDir(), "log"))
	must(s.t, err)
	defer log.Close()
	ctx, stop := context.WithCancel(s.t.Context())
	status := make(chan int, 1)
	args = append([]string{"sidecar", "--log-dir", s.broker, "--archive", s.archive, "--metrics-listen", "off"}, args...)
	go func() { status <- run(ctx, args, nil, nil, io.Discard, log) }()
	defer func() { stop(); <-status }()
	steps(func(words string) {
		testenv.Eventually(s.t, func() error {
			if text := readFile(s.t, log.Name()); !strings.Contains(text, words) {
				return fmt.Errorf("no %q in %s", words, text)
			}
			return nil
		})
	})
}

func TestASidecarStopsPruningWhenItsConfigFileIsEdited(t *testing.T) {
	s := newSiteOfOldTopics(t, "logs")
	file := s.configFile("prune-rules: [{topics: .*, older-than: 30d}]")
	s.withSidecar([]string{"--config", file, "--prune-interval", "50ms"}, func(waitForLog func(string)) {
		waitForLog(`"topics":["logs"]`)
		writeFile(t, file, "prune-rules: [{topics: audit}, {topics: .*, older-than: 30d}]")
		waitForLog("nothing is pruned until tierlog is restarted")
	})
}

func TestOneSidecarPrunesForAllThatHaveTheSameSettings(t *testing.T) {
	first := newSiteOfOldTopics(t, "logs")
	rules := first.configFile("prune-rules: [{topics: .*, older-than: 30d}]")
	const pruned = `"msg":"pruned"`
	addOldRecord := func() {
		first.produceOld("logs")
		first.offload(exit.Done, "--max-lag 0s")
	}
	first.sidecarUntilLogged(pruned, "--config", rules)

	addOldRecord()
	second := first
	second.broker = t.TempDir()
	must(t, os.CopyFS(second.broker, os.DirFS(first.broker)))
	second.sidecarUntilLogged(`"pruner":`, "--config", rules)
	first.keeps("logs")

	// The holder goes on after a restart, and other settings have a turn of their own.
	first.sidecarUntilLogged(pruned, "--config", rules)
	addOldRecord()
	second.sidecarUntilLogged(pruned, "--config", rules, "--topics", "logs")
	addOldRecord()
	second.sidecarUntilLogged(pruned, "--config", first.configFile("prune-rules: [{topics: .*, older-than: 31d}]"))
	first.keeps("")
}

func TestTheSidecarDeletesNothingWhileTheFileSaysDryRun(t *testing.T) {
	s := newSiteOfOldTopics(t, "logs")
	s.sidecarUntilLogged("dry-run is set, so nothing is deleted", "--config", s.configFile("dry-run: yes\nprune-rules: [{topics: .*, older-than: 30d}]"))
	s.keeps("logs")
}

func TestTheSidecarNamesTheRecordThatHoldsPruningBack(t *testing.T) {
	s := newSiteOfOldTopics(t, "logs")
	s.produceStamped("logs", time.Date(2126, 1, 1, 0, 0, 0, 0, time.UTC))
	s.offload(exit.Done, "--max-lag 0s")
	s.sidecarUntilLogged(`"msg":"prune failed","error":"logs-0: offset 1 is stamped 2126-01-01`, "--config", s.configFile("prune-rules: [{topics: .*, older-than: 30d}]"))
}
