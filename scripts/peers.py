"""The peers, in an environment of their own with OpenCV 4 and dlib.

Reads pickled (function name, arguments) from standard input and writes back pickled results.
"""

import pickle
import sys
import time

import cv2
import dlib
import numpy as np

cv2.setNumThreads(1)
HOG = cv2.HOGDescriptor()
HOG.setSVMDetector(cv2.HOGDescriptor.getDefaultPeopleDetector())
HAAR = cv2.CascadeClassifier(cv2.data.haarcascades + "haarcascade_frontalface_alt2.xml")
DLIB = dlib.get_frontal_face_detector()

USUAL = {
    "OpenCV HOG": lambda rgb: HOG.detectMultiScale(rgb, winStride=(8, 8), scale=1.05),
    "dlib": lambda rgb: DLIB(rgb, 1),
    "OpenCV Haar": lambda rgb: HAAR.detectMultiScale(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)),
}


def seconds(name, images):
    started = time.perf_counter()
    for image in images:
        USUAL[name](image)
    return time.perf_counter() - started


def candidates(name, rgb):
    """x, y, width and height, and scores, with the threshold low enough for a whole curve."""
    if name == "OpenCV HOG":
        rects, scores = HOG.detectMultiScale(rgb, -0.5, (8, 8), (16, 16), 1.05, 0)
    elif name == "dlib":
        found, scores, _ = DLIB.run(rgb, 1, -1.0)
        rects = [(r.left(), r.top(), r.width(), r.height()) for r in found]
    else:
        rects, scores = HAAR.detectMultiScale2(
            cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), minNeighbors=1
        )
    return np.reshape(rects, (-1, 4)).tolist(), np.ravel(scores).tolist()


def dlib_trainer_seconds(labels, output):
    """With the options of dlib's own example."""
    options = dlib.simple_object_detector_training_options()
    options.add_left_right_image_flips, options.C, options.num_threads = True, 5, 2
    started = time.perf_counter()
    dlib.train_simple_object_detector(labels, output, options)
    return time.perf_counter() - started


def video_loop(path):
    cv2.setNumThreads(2)
    capture = cv2.VideoCapture(path)
    while (frame := capture.read()[1]) is not None:
        USUAL["OpenCV HOG"](frame)
    cv2.setNumThreads(1)


if __name__ == "__main__":
    while request := sys.stdin.buffer.peek(1) and pickle.load(sys.stdin.buffer):
        pickle.dump(globals()[request[0]](*request[1:]), sys.stdout.buffer)
        sys.stdout.flush()
