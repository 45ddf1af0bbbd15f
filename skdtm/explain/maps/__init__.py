"""Maps of where a network looks: by occlusion, and by Grad-CAM."""
