// Package compact decides what key compaction keeps, by the rules of Kafka's
// log cleaner. It does no I/O.
//
// A Round first indexes the dirty batches, until its memory is full, and then
// filters every batch from the start of the log.
package compact

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
)

const (
	slotSize = 24
	// MinMemory is the memory that one key needs, so that every round advances.
	MinMemory = 2 * slotSize
	saltSize  = 16
)

// keyMap maps keys to their latest offsets in fixed memory. A collision would
// delete a live record, so a key is stored as 128 bits of a SHA-256 with a
// random salt. A producer then cannot craft a collision.
type keyMap struct {
	slots  []slot
	free   int
	salted []byte
}

type slot struct {
	digest [16]byte
	next   int64 // the offset plus one; 0 in an unused slot
}

// newKeyMap takes no more memory than the given number of keys can fill.
func newKeyMap(memory, keys int64) *keyMap {
	slots := max(memory, MinMemory) / slotSize
	if keys < slots/2 {
		slots = 2*keys + 2
	}
	// A fifth stays unused, which keeps probes short and ends every search.
	m := &keyMap{slots: make([]slot, slots), free: int(slots * 4 / 5), salted: make([]byte, saltSize)}
	rand.Read(m.salted)
	return m
}

// find returns the key's slot, or the unused one that it would take.
func (m *keyMap) find(key []byte) (*slot, [16]byte) {
	m.salted = append(m.salted[:saltSize], key...)
	sum := sha256.Sum256(m.salted)
	digest := [16]byte(sum[:16])
	i := binary.LittleEndian.Uint64(sum[16:]) % uint64(len(m.slots))
	for m.slots[i].next != 0 && m.slots[i].digest != digest {
		i++
		if i == uint64(len(m.slots)) {
			i = 0
		}
	}
	return &m.slots[i], digest
}

// put reports false if the key is new and the map full.
func (m *keyMap) put(key []byte, offset int64) bool {
	s, digest := m.find(key)
	if s.next == 0 {
		if m.free == 0 {
			return false
		}
		m.free--
	}
	*s = slot{digest, offset + 1}
	return true
}

// latest returns -1 for an unknown key.
func (m *keyMap) latest(key []byte) int64 {
	s, _ := m.find(key)
	return s.next - 1
}
