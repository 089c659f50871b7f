package sidecar

import (
	"context"
	"errors"
	"slices"

	"github.com/tierlog/tierlog/engine/logdir"
	"github.com/tierlog/tierlog/internal/cluster"
)

// leftOut is what CheckLogDirs last found of dirs. err is nil if they were complete.
type leftOut struct {
	dirs *logdir.Dirs
	err  error
}

// sources lists the replicas to archive, deleted ones included.
func (s *sidecar) sources(ctx context.Context) ([]logdir.Source, error) {
	paths, err := s.LogDirs()
	if err == nil && !slices.Equal(paths, s.paths) {
		err = s.openLogDirs(paths)
	}
	// If the new paths cannot be used, the old ones are still archived.
	dirs := s.dirs.Load()
	if dirs == nil {
		return nil, err
	}
	replicas, listErr := dirs.Replicas(ctx)
	if found := s.leftOut.Load(); found != nil && found.dirs == dirs {
		listErr = errors.Join(listErr, found.err)
	}
	return s.Select(replicas), errors.Join(err, listErr)
}

func (s *sidecar) openLogDirs(paths []string) error {
	dirs, err := logdir.Open(paths...)
	if err != nil {
		return err
	}
	if s.paths != nil {
		s.Log.Info("the broker's log directories have changed", "logDirs", paths)
	}
	s.dirs.Store(dirs)
	s.paths = paths
	return nil
}

// checkLogDirs keeps its last finding while the broker does not answer.
func (s *sidecar) checkLogDirs(ctx context.Context) error {
	dirs := s.dirs.Load()
	err := s.CheckLogDirs(ctx, dirs)
	if err != nil && !errors.Is(err, cluster.ErrLogDirLeftOut) {
		return err
	}
	s.leftOut.Store(&leftOut{dirs, err})
	return nil
}
