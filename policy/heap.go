package policy

import "container/heap"

// spot is an item's index in the minHeap that holds it.
type spot struct{ at int }

func (s *spot) moveTo(at int) { s.at = at }

type heapItem[T any] interface {
	before(T) bool
	moveTo(at int)
}

// minHeap is a heap.Interface whose items embed a spot, and so can be removed or fixed in place.
type minHeap[T heapItem[T]] []T

func (h minHeap[T]) Len() int { return len(h) }

func (h minHeap[T]) Less(i, j int) bool { return h[i].before(h[j]) }

func (h minHeap[T]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].moveTo(i)
	h[j].moveTo(j)
}

func (h *minHeap[T]) Push(item any) {
	item.(T).moveTo(len(*h))
	*h = append(*h, item.(T))
}

func (h *minHeap[T]) Pop() any {
	last := len(*h) - 1
	item := (*h)[last]
	clear((*h)[last:])
	*h = (*h)[:last]
	return item
}

func (h *minHeap[T]) pop() T { return heap.Pop(h).(T) }
